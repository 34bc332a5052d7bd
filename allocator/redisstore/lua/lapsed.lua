-- Returns the value of one shard's probe, and then the IDs of its lapsed records, oldest first.
local leasesKey, probeKey = KEYS[1], KEYS[2]
local recordPrefix, limit, freshProbe, probeExpiry = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]

-- The probe keeps its value for as long as the shard keeps its data.
-- Writing it fails on a server that is full or read-only.
local probe = redis.call('GET', probeKey) or freshProbe
redis.call('SET', probeKey, probe, 'PX', probeExpiry)

-- Looking past the limit clears out the leases of records that have expired.
local lapsed = {}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', leasesKey, '-inf', now, 'LIMIT', 0, limit + 100)) do
  if #lapsed == limit then
    break
  end
  if redis.call('EXISTS', recordPrefix .. id) == 1 then
    table.insert(lapsed, id)
  else
    redis.call('ZREM', leasesKey, id)
  end
end
table.insert(lapsed, 1, probe)
return lapsed
