#!lua flags=allow-oom
-- A turn's draft, and where the session's events and deltas end at that same moment.
-- Args: session_id, turn_id (by default the active turn), only_end; inherits, to give a retry that has no draft yet
--   that of the turn which it retries.
-- Returns {sid, events, delta} if the session exists. A turn adds turn_id, is_live, stretch_length and attachment.
local attempts = require("attempts")
local call = require("call")
local deltas = require("deltas")
local keys = require("keys")
local sessions = require("sessions")

local MOST_RETRIES = 100

local function draft_of(turn, inherits)
  for _ = 1, MOST_RETRIES do
    local draft = redis.call("GET", keys.draft .. turn.attempt_id)
    turn = inherits and attempts.load(turn.retry_of)
    if draft or not turn then
      return draft
    end
  end
end

return call.run(function(args)
  local session = sessions.named(args.session_id)
  local turn = session and not args.only_end and attempts.load(args.turn_id or session.turn)
  if args.turn_id and not (turn and turn.sid == session.sid and turn.kind == "turn") then
    call.refuse("NotFound", "session %s has no turn %s", cjson.encode(args.session_id), cjson.encode(args.turn_id))
  elseif not session then
    return {}
  end
  local totals = session.deltas
  local view = { sid = session.sid, events = session.events, delta = totals and { totals.event, totals.number } }
  if turn then
    view.turn_id, view.is_live = turn.attempt_id, not turn.terminal_at
    view.stretch_length = deltas.stretch_length(session, turn.attempt_id)
    call.attach(view, draft_of(turn, args.inherits))
  end
  return view
end)
