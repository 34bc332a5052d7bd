-- The start of load.lua and swap.lua.
-- KEYS[1] is a record: "epoch:token:leaseEnd:value", with leaseEnd 0 for none.
-- KEYS[2] is its shard's leases: a sorted set of IDs, scored by leaseEnd.
local recordKey, leasesKey = KEYS[1], KEYS[2]

-- infoID returns a 40-character field of INFO, or nil if INFO is forbidden.
local function infoID(section, field)
  local info = redis.pcall('INFO', section)
  if type(info) ~= 'string' then
    return nil
  end
  local _, last = string.find(info, field, 1, true)
  return last and string.sub(info, last + 1, last + 40)
end

-- currentEpoch changes whenever acknowledged writes may have been lost: run_id
-- at a restart, and master_replid at a promotion. It is '' if there is no telling.
local function currentEpoch()
  local process = infoID('server', '\nrun_id:')
  local history = process and infoID('replication', '\nmaster_replid:')
  if not history then
    return ''
  end
  return string.sub(redis.sha1hex(process .. history), 1, 12)
end

-- requirePrimary fails on a replica, by way of a write that changes nothing.
local function requirePrimary()
  redis.call('ZREM', leasesKey, '')
end

local function read()
  local stored = redis.call('GET', recordKey)
  if not stored then
    return nil
  end
  local _, last, epoch, token, leaseEnd = string.find(stored, '^(%x*):([^:]+):(%d+):')
  if not last then
    error(recordKey .. ' does not hold a record')
  end
  return {epoch = epoch, token = token, leaseEnd = tonumber(leaseEnd), value = string.sub(stored, last + 1)}
end

local function versionOf(record, epoch)
  return record and (epoch .. ':' .. record.token) or ''
end

-- reply is what decodeReply reads.
local function reply(record, epoch, swapped)
  if not record then
    return {'', '', 'false', 'false', tostring(swapped)}
  end
  local lapsed = record.leaseEnd > 0 and record.leaseEnd <= now
  local intact = epoch ~= '' and record.epoch == epoch
  return {record.value, versionOf(record, epoch), tostring(lapsed), tostring(intact), tostring(swapped)}
end
