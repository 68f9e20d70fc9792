#!lua flags=allow-oom
-- `open_turn` for a full Redis. Only a session with results to deliver gets a turn, since nothing else frees them.
-- Args and reply are the same, but that it returns false where it has nothing to deliver.
local attempts = require("attempts")
local call = require("call")
local explicit_turns = require("explicit_turns")
local sessions = require("sessions")
local turns = require("turns")

return call.run(function(args)
  local session = sessions.named(args.session_id)
  if not (attempts.load(args.turn_id) or session and turns.pending(session)[1]) then
    return false
  end
  return explicit_turns.take(args)
end)
