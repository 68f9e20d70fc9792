-- Who gets a session's one turn next.
local attempts = require("attempts")
local call = require("call")
local formats = require("formats")
local keys = require("keys")
local sessions = require("sessions")

local turns = {}

-- As many results as one prompt could name at best.
turns.CANDIDATES = 100

-- The explicit turns that are still in line, each {id, expires_at}. One that stops asking loses its place.
function turns.line(session, without)
  local line = {}
  for _, waiter in ipairs(session.line or {}) do
    if waiter.expires_at > call.now and waiter.id ~= without then
      line[#line + 1] = waiter
    end
  end
  return line
end

function turns.pending(session)
  return redis.call("ZRANGE", keys.inbox .. session.sid, 0, turns.CANDIDATES - 1)
end

-- Whether a live worker has a continuation for the profile.
function turns.is_served(profile)
  return tonumber(redis.call("ZSCORE", keys.profiles, profile) or 0) >= call.now
end

-- The sent turns that wait, first to last. A format 1 client may have cancelled one and left it here.
function turns.queued(session)
  local queued = {}
  for _, id in ipairs(session.queue or {}) do
    local turn = attempts.load(id)
    queued[#queued + 1] = turn and not turn.terminal_at and turn or nil
  end
  return queued
end

function turns.first_queued(session)
  for _, id in ipairs(session.queue or {}) do
    local turn = attempts.load(id)
    if turn and not turn.terminal_at then
      return turn
    end
  end
end

-- Whether it is a continuation that has not started, or is only waiting to retry. A message goes ahead of that.
function turns.gives_way(turn)
  local event = attempts.last_event(turn)
  return not (turn.explicit or turn.is_sent) and (turn.generation == 0 or event == "retry" or event == "cooldown")
end

-- Makes it the session's turn. All that it starts or claims is marked with its order, for a rewind to find.
function turns.activate(session, turn)
  session.turn = turn.attempt_id
  if not turn.message and formats.is_free_of_format_1() then
    turn.turn_order = call.sequence()
    attempts.index_by_turn(turn, turn.turn_order)
  end
  sessions.save(session)
  attempts.save(turn)
end

return turns
