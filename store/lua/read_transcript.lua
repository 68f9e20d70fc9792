#!lua flags=no-writes
-- A page of a session's transcript, or of one of its agents'.
-- Args: session_id, agent_id, start, stop (exclusive). Returns the entries; none at the end.
local call = require("call")
local keys = require("keys")
local sessions = require("sessions")

local PAGE, PAGE_BYTES = 16, 1024 * 1024

return call.run(function(args)
  local session, entries, bytes = sessions.named(args.session_id), {}, 0
  local key = session and keys.transcript .. session.sid .. (args.agent_id and "/" .. args.agent_id or "")
  local stop = key and math.min(redis.call("LLEN", key), args.stop or math.huge) or 0
  for from = args.start, stop - 1, PAGE do
    for _, entry in ipairs(redis.call("LRANGE", key, from, math.min(from + PAGE, stop) - 1)) do
      entries[#entries + 1], bytes = entry, bytes + #entry + 200
    end
    if bytes > PAGE_BYTES then
      break
    end
  end
  return entries
end)
