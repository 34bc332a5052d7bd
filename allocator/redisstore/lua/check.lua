-- Returns the four fields of a sighting of one shard, and then the IDs of its lapsed leases, oldest first.
local leasesKey, probeKey, witnessKey = KEYS[1], KEYS[2], KEYS[3]
local limit, freshProbe, probeExpiry = ARGV[1], ARGV[2], ARGV[3]

-- The probe keeps its value for as long as the shard keeps its data.
-- Writing it fails on a server that is full or read-only.
local probe = redis.call('GET', probeKey) or freshProbe
redis.call('SET', probeKey, probe, 'PX', probeExpiry)
redis.call('SET', witnessKey, witnessPrefix .. string.format('%d', wholeSince(witnessKey)), 'PX', probeExpiry)

local hasEvicted = evictions ~= '' and evictions ~= '0'
local policy = hasEvicted and info('memory', 'maxmemory_policy') or ''

local reply = {probe, epoch, evictions, policy}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', leasesKey, '-inf', now, 'LIMIT', 0, limit)) do
  table.insert(reply, id)
end
return reply
