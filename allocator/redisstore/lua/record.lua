-- The start of load.lua and swap.lua.
-- KEYS[1] is a record: "epoch:token:leaseEnd:value", with leaseEnd 0 for none.
-- KEYS[2] is its shard's leases: a sorted set of IDs, scored by leaseEnd.
-- KEYS[3] is its shard's witness.
local recordKey, leasesKey, witnessKey = KEYS[1], KEYS[2], KEYS[3]

-- requirePrimary fails on a replica, by way of a write that changes nothing.
local function requirePrimary()
  redis.call('ZREM', leasesKey, '')
end

local function read()
  local stored = redis.call('GET', recordKey)
  if not stored then
    return nil
  end
  local _, last, writtenIn, token, leaseEnd = string.find(stored, '^(%x*):([^:]+):(%d+):')
  if not last then
    error(recordKey .. ' does not hold a record')
  end
  return {epoch = writtenIn, token = token, leaseEnd = tonumber(leaseEnd), value = string.sub(stored, last + 1)}
end

local function versionOf(record)
  return record and (epoch .. ':' .. record.token) or ''
end

-- reply is what decodeReply reads.
local function reply(record, swapped)
  local wholeFor = string.format('%dms', now - wholeSince(witnessKey))
  if not record then
    return {'', '', 'false', 'false', tostring(swapped), wholeFor}
  end
  local lapsed = record.leaseEnd > 0 and record.leaseEnd <= now
  local intact = epoch ~= '' and record.epoch == epoch
  return {record.value, versionOf(record), tostring(lapsed), tostring(intact), tostring(swapped), wholeFor}
end
