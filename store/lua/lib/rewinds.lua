-- Carrying a rewind out. While `session.rewinding` has the start to go back to, no turn begins. What the dropped turns
-- did is undone a page at a time, and the last page also cuts the transcript and tells followers.
local attempts = require("attempts")
local call = require("call")
local delivery = require("delivery")
local endings = require("endings")
local keys = require("keys")
local owed = require("owed")
local runs = require("runs")
local sessions = require("sessions")
local timers = require("timers")
local turn_starts = require("turn_starts")

local PAGE = 50

local rewinds = {}

rewinds.REASON = "its turn was rewound"

local function drop_run(run)
  if run.occurrence == 0 then
    return runs.remove(run)
  elseif run.key then
    redis.call("HDEL", keys.keyed .. run.sid, run.key)
  end
  run.is_rewound, run.key = true, nil
  redis.call("ZREM", keys.needs_recovery, run.run_id)
  runs.save(run)
end

local function keep_from_session(attempt)
  if attempt.terminal_at then
    delivery.withdraw(attempt)
    delivery.deliver(attempt, nil)
  else
    owed.remove(attempt)
    attempt.delivery_status, attempt.holds = "delivered", nil
  end
end

local function drop(attempt, order)
  attempt.is_rewound = true
  attempts.save(attempt)
  attempts.free_key(attempt)
  if not attempt.parent_attempt_id and attempt.delivery_status ~= "delivered" then
    keep_from_session(attempt)
  end
  endings.cancel(attempt, rewinds.REASON)
  -- A named agent gets no time to clean up, since the next turn may delegate to it at once.
  if attempt.agent_id and not attempt.terminal_at then
    endings.end_if_cancelled(attempt)
  end
  local run = runs.load(attempt.run_id)
  if run and (run.turn_order or 0) >= order then
    drop_run(run)
  end
end

local function make_pending(result)
  result.suppressed_by, result.continuation_run_id = delivery.consumer(result), nil
  result.release_reason = "consumer_terminated"
  delivery.withdraw(result)
  delivery.give_back(result)
end

local function undo(id, order)
  local attempt = attempts.load(id)
  if not attempt then
    return runs.load(id) and drop_run(runs.load(id))
  elseif (attempt.turn_order or 0) >= order then
    return drop(attempt, order)
  elseif (attempt.claimed_in or 0) >= order then
    make_pending(attempt)
  end
  if attempt.turn_order then
    attempts.index_by_turn(attempt, attempt.turn_order)
  end
end

-- Returns how many it has touched.
function rewinds.go_on(sid)
  local session = sessions.load(sid)
  local start = session and not session.deleted and session.rewinding
  if not start then
    return 0
  end
  local ids = redis.call("ZRANGE", keys.by_turn .. sid, start.order, "+inf", "BYSCORE", "LIMIT", 0, PAGE)
  for _, id in ipairs(ids) do
    redis.call("ZREM", keys.by_turn .. sid, id)
    undo(id, start.order)
  end
  if #ids == PAGE then
    timers.set("rewind", sid, call.now)
  else
    timers.clear("rewind", sid)
    turn_starts.go_back(sid, start)
    session.rewinding, session.latest_turn = nil, start.latest_turn
    sessions.emit(session, { type = "rewound", position = start.position })
    delivery.nudge_all(session)
  end
  return #ids
end

return rewinds
