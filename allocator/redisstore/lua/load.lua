requirePrimary()
local record = read()
return reply(record, record and currentEpoch(), false)
