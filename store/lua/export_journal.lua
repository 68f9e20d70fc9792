#!lua flags=no-writes
-- A page of a journal's fields. Their texts are attached, since escaping a large one would hold Redis for long.
-- Args: origin_id (the attempt, or its run), cursor.
-- Returns {field} for each, with its text attached, and last {cursor}; the cursor is "0" at the end.
local call = require("call")
local keys = require("keys")

local PAGE_BYTES = 256 * 1024

return call.run(function(args)
  local rows, cursor, bytes = {}, args.cursor, 0
  repeat
    local page = redis.call("HSCAN", keys.journal .. args.origin_id, cursor, "COUNT", 1)
    for i = 1, #page[2], 2 do
      rows[#rows + 1] = call.attach({ field = page[2][i] }, page[2][i + 1])
      bytes = bytes + #page[2][i] + #page[2][i + 1]
    end
    cursor, bytes = page[1], bytes + 300
  until cursor == "0" or bytes > PAGE_BYTES
  rows[#rows + 1] = { cursor = cursor }
  return rows
end)
