-- Returns those of the IDs in ARGV whose records are still there, and clears out the leases of the others.
-- KEYS[1] is their shard's leases, and the other KEYS are the records.
local kept = {}
for i, id in ipairs(ARGV) do
  if redis.call('EXISTS', KEYS[i + 1]) == 1 then
    table.insert(kept, id)
  else
    redis.call('ZREM', KEYS[1], id)
  end
end
return kept
