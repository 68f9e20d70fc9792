#!lua flags=allow-oom
-- A page of a session's events. If it has none, `host` is signalled at the next.
-- Args: session_id, host; sid and after, from a cursor. Returns {sid, events}, each with its `number`.
local call = require("call")
local keys = require("keys")
local sessions = require("sessions")
local signals = require("signals")

return call.run(function(args)
  local session, events = sessions.named(args.session_id), {}
  if session then
    local from = args.sid == session.sid and args.after + 1 or 0
    for i, row in ipairs(redis.call("XRANGE", keys.events .. session.sid, from, "+", "COUNT", 200)) do
      events[i] = cmsgpack.unpack(row[2][2])
      events[i].number = tonumber(row[1]:match("%d+"))
    end
  end
  if #events == 0 then
    signals.listen("session:" .. args.session_id, args.host)
  end
  return { sid = session and session.sid, events = events }
end)
