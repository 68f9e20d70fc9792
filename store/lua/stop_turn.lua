#!lua flags=allow-oom
-- Ends a session's active turn at once, and nothing else.
-- Args: session_id, stop_id (so that a repeat spares the next turn), turn_id (to end no turn but that one).
local attempts = require("attempts")
local call = require("call")
local displacing = require("displacing")
local sessions = require("sessions")

return call.run(function(args)
  local session = sessions.named(args.session_id)
  if session and session.stop_id ~= args.stop_id then
    session.stop_id = args.stop_id
    sessions.save(session)
    if session.turn and session.turn == (args.turn_id or session.turn) then
      displacing.stop(attempts.load(session.turn), "stopped")
    end
  end
end)
