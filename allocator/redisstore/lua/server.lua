-- The start of every script: what the server says of itself.

-- now is the server's time, in milliseconds.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- info returns a field of INFO, or nil if there is none or INFO is forbidden.
local function info(section, field)
  local text = redis.pcall('INFO', section)
  if type(text) ~= 'string' then
    return nil
  end
  local _, last = string.find(text, '\n' .. field .. ':', 1, true)
  return last and string.match(text, '^[^\r\n]*', last + 1)
end

-- epoch changes whenever acknowledged writes may have been rolled back: run_id at
-- a restart, and master_replid at a promotion. It is '' if there is no telling.
local process = info('server', 'run_id')
local history = process and info('replication', 'master_replid')
local epoch = history and string.sub(redis.sha1hex(process .. history), 1, 12) or ''

-- evictions counts the keys, ours or not, that the server has evicted. It is '' if there is no telling.
local evictions = history and info('stats', 'evicted_keys') or ''

-- A shard's witness is "epoch:evictions:since". It says that those two have stood
-- still since that time, and by being there, that the shard was not flushed.
local witnessPrefix = epoch .. ':' .. evictions .. ':'

-- wholeSince returns the time since which a shard has certainly lost no write.
local function wholeSince(witnessKey)
  local witness = evictions ~= '' and redis.call('GET', witnessKey)
  if not witness or string.sub(witness, 1, #witnessPrefix) ~= witnessPrefix then
    return now
  end
  return math.min(now, tonumber(string.sub(witness, #witnessPrefix + 1)) or now)
end
