local id, version, token, value = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local lease, expiry = tonumber(ARGV[5]), tonumber(ARGV[6])

local old = read()
if versionOf(old) ~= version then
  requirePrimary()
  return reply(old, false)
end

if value == '' then
  redis.call('DEL', recordKey)
  redis.call('ZREM', leasesKey, id)
  return reply(nil, true)
end

-- A lease that outlasts its record never lapses, and nothing would remove it.
local leased = lease > 0 and lease < expiry
local leaseEnd = leased and now + lease or 0

-- SET comes first: a full server refuses only a script's first write.
redis.call('SET', recordKey, epoch .. ':' .. token .. ':' .. leaseEnd .. ':' .. value, 'PX', expiry)
if leased then
  redis.call('ZADD', leasesKey, leaseEnd, id)
  if redis.call('PTTL', leasesKey) < expiry then
    redis.call('PEXPIRE', leasesKey, expiry)
  end
else
  redis.call('ZREM', leasesKey, id)
end
return reply({epoch = epoch, token = token, leaseEnd = leaseEnd, value = value}, true)
