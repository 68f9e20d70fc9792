#!lua flags=no-writes
-- A page of a session's transcript, or of one of its agents', with no escaping of its entries.
-- Args: session_id, agent_id, start, stop (exclusive). Returns an empty table for each, with its text attached.
local call = require("call")
local keys = require("keys")
local sessions = require("sessions")

local PAGE_BYTES = 256 * 1024

return call.run(function(args)
  local session, rows, bytes = sessions.named(args.session_id), {}, 0
  local key = session and keys.transcript .. session.sid .. (args.agent_id and "/" .. args.agent_id or "")
  for index = args.start, args.stop - 1 do
    local entry = key and bytes < PAGE_BYTES and redis.call("LINDEX", key, index)
    if not entry then
      break
    end
    rows[#rows + 1], bytes = call.attach({}, entry), bytes + #entry + 1000
  end
  return rows
end)
