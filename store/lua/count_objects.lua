#!lua flags=no-writes
-- Returns {used, unused, sample}: how many objects have a holder, how many are to be deleted, and the names of a few
-- that have one.
local call = require("call")
local keys = require("keys")

local SAMPLE = 20

return call.run(function()
  local unused = redis.call("ZCARD", keys.unused_objects)
  local rows, sample = redis.call("HRANDFIELD", keys.object_uses, SAMPLE, "WITHVALUES"), {}
  for i = 1, #rows, 2 do
    sample[#sample + 1] = tonumber(rows[i + 1]) > 0 and rows[i] or nil
  end
  return { used = math.max(redis.call("HLEN", keys.object_uses) - unused, 0), unused = unused, sample = sample }
end)
