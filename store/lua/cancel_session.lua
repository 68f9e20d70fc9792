#!lua flags=allow-oom
-- Cancels all that a session has accepted so far, and keeps those results from waking it.
-- Args: session_id, cancel_id, reason.
local call = require("call")
local delivery = require("delivery")
local sessions = require("sessions")
local timer_handlers = require("timer_handlers")
local timers = require("timers")

return call.run(function(args)
  local session = sessions.named(args.session_id)
  if session and not (session.cancel and session.cancel.id == args.cancel_id) then
    delivery.suppress(session, args.cancel_id)
    session.cancel = { id = args.cancel_id, sequence = session.suppressed.sequence, reason = args.reason }
    timers.set("cancel_session", session.sid, call.now)
    timer_handlers.run_due()
  end
end)
