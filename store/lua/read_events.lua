#!lua flags=allow-oom
-- A page of a session's events. If it has none, `process` is notified at the next.
-- Args: session_id, process; sid and after, from a cursor. Returns {sid, events}, each with its `number`.
local call = require("call")
local keys = require("keys")
local pubsub = require("pubsub")
local sessions = require("sessions")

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
    pubsub.listen("session:" .. args.session_id, args.process)
  end
  return { sid = session and session.sid, events = events }
end)
