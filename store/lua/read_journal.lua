#!lua flags=no-writes
-- A page of an attempt's journal.
-- Args: origin_id (the attempt, or its run), cursor. Returns {entries, cursor}; the cursor is "0" at the end.
local call = require("call")
local keys = require("keys")

local PAGE_BYTES = 256 * 1024

return call.run(function(args)
  local entries, cursor, bytes = {}, args.cursor, 0
  repeat
    local page = redis.call("HSCAN", keys.journal .. args.origin_id, cursor, "COUNT", 8)
    for i = 1, #page[2], 2 do
      entries[page[2][i]] = page[2][i + 1]
      bytes = bytes + #page[2][i] + #page[2][i + 1] + 100
    end
    cursor = page[1]
  until cursor == "0" or bytes > PAGE_BYTES
  return { entries = entries, cursor = cursor }
end)
