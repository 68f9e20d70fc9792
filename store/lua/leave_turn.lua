#!lua flags=allow-oom
-- Withdraws an explicit turn whose caller gave up, whether it is still in line or has just opened.
-- Args: session_id, turn_id.
local attempts = require("attempts")
local call = require("call")
local delivery = require("delivery")
local endings = require("endings")
local sessions = require("sessions")
local turns = require("turns")

return call.run(function(args)
  local session = sessions.named(args.session_id)
  if session and session.turn == args.turn_id then
    local turn = attempts.load(args.turn_id)
    if not endings.end_if_cancelled(turn) then
      endings.impose(turn, "host_process_lost")
    end
  elseif session then
    session.line = turns.line(session, args.turn_id)
    sessions.save(session)
    sessions.notify(session)
    delivery.nudge_all(session)
  end
end)
