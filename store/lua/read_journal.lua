#!lua flags=no-writes
-- A page of a journal's fields. Their texts are attached, since escaping a large one would hold Redis for long.
-- Args: origin_id (the attempt, or its run), cursor.
-- Returns {field} for each, with its text attached, and last {cursor}; the cursor is "0" at the end.
--   For a journal that is archived it returns only {context}, with the archive attached.
local attempts = require("attempts")
local call = require("call")
local keys = require("keys")

local PAGE_BYTES = 256 * 1024

return call.run(function(args)
  local key, rows, cursor, bytes = keys.journal .. args.origin_id, {}, args.cursor, 0
  local archive = redis.call("HGET", key, "@archive")
  if archive then
    return { call.attach({ context = attempts.load(args.origin_id).journal_context }, archive) }
  end
  repeat
    local page = redis.call("HSCAN", key, cursor, "COUNT", 4)
    for i = 1, #page[2], 2 do
      rows[#rows + 1] = call.attach({ field = page[2][i] }, page[2][i + 1])
      bytes = bytes + #page[2][i] + #page[2][i + 1] + 100
    end
    cursor = page[1]
  until cursor == "0" or bytes > PAGE_BYTES
  rows[#rows + 1] = { cursor = cursor }
  return rows
end)
