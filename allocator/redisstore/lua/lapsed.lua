-- Returns the IDs of one shard's lapsed records, oldest first.
local leasesKey, probeKey = KEYS[1], KEYS[2]
local recordPrefix, limit = ARGV[1], tonumber(ARGV[2])

-- This fails on a server that is full or read-only.
redis.call('SET', probeKey, '', 'PX', 10000)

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
return lapsed
