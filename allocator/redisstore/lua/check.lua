-- Returns the four fields of a sighting of one shard, and then the IDs of its lapsed records, oldest first.
local leasesKey, probeKey, witnessKey = KEYS[1], KEYS[2], KEYS[3]
local recordPrefix, limit, freshProbe, probeExpiry = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]

-- The probe keeps its value for as long as the shard keeps its data.
-- Writing it fails on a server that is full or read-only.
local probe = redis.call('GET', probeKey) or freshProbe
redis.call('SET', probeKey, probe, 'PX', probeExpiry)
redis.call('SET', witnessKey, witnessPrefix .. string.format('%d', wholeSince(witnessKey)), 'PX', probeExpiry)

local hasEvicted = evictions ~= '' and evictions ~= '0'
local policy = hasEvicted and info('memory', 'maxmemory_policy') or ''

-- Looking past the limit clears out the leases of records that have expired.
local reply = {probe, epoch, evictions, policy}
local lapsed = 0
for _, id in ipairs(redis.call('ZRANGEBYSCORE', leasesKey, '-inf', now, 'LIMIT', 0, limit + 100)) do
  if lapsed == limit then
    break
  end
  if redis.call('EXISTS', recordPrefix .. id) == 1 then
    table.insert(reply, id)
    lapsed = lapsed + 1
  else
    redis.call('ZREM', leasesKey, id)
  end
end
return reply
