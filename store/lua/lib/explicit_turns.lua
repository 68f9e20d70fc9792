-- Giving a caller its session's turn, or a place in line for it.
local attempts = require("attempts")
local call = require("call")
local displacing = require("displacing")
local keys = require("keys")
local leases = require("leases")
local pubsub = require("pubsub")
local sessions = require("sessions")
local settings = require("settings")
local turns = require("turns")
local views = require("views")

local explicit_turns = {}

local function stand_in_line(session, id)
  local line, place = turns.line(session), nil
  for i, waiter in ipairs(line) do
    place = waiter.id == id and i or place
  end
  place = place or #line + 1
  line[place] = { id = id, expires_at = call.now + settings.lease }
  session.line = line
  sessions.save(session)
  return place
end

local function open(session, args)
  local place, active = stand_in_line(session, args.turn_id), attempts.load(session.turn)
  if session.rewinding or not args.interrupt and (place > 1 or active and active.generation > 0) then
    return pubsub.listen("session:" .. session.id, args.process)
  elseif active then
    displacing.for_explicit_turn(session, active, args.turn_id)
  end
  local turn = attempts.create(session, args.turn_id, args.spec)
  sessions.label(session, turn)
  turns.activate(session, turn)
  session.line, session.continuations = turns.line(session, args.turn_id), 0
  leases.grant(turn, args.process, args.token)
  leases.begin(turn)
  return turn
end

-- `args` and the reply are as for the script `open_turn`.
function explicit_turns.take(args)
  local turn = attempts.load(args.turn_id)
  if turn then
    leases.fence({ attempt_id = args.turn_id, generation = 1, token = args.token })
  else
    local session, key = sessions.named(args.session_id), args.spec.key
    local committed = session and key and redis.call("HGET", keys.keyed .. session.sid, key)
    if committed then
      call.refuse("Conflict", "turn %s has already committed under this key, so there is nothing to redo", committed)
    end
    turn = open(sessions.open(args.session_id, args.metadata), args)
  end
  if turn then
    local assignment = views.assignment(turn)
    assignment.pending = views.results(turns.pending(attempts.session(turn)))
    return assignment
  end
end

return explicit_turns
