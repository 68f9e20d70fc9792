-- What happens when a timer is due. A handler does a bounded share, returns how many attempts it touched,
-- and sets its timer again if more is left.
local attempts = require("attempts")
local call = require("call")
local captures = require("captures")
local declarers = require("declarers")
local delivery = require("delivery")
local deltas = require("deltas")
local endings = require("endings")
local executions = require("executions")
local keys = require("keys")
local limiters = require("limiters")
local limits = require("limits")
local lines = require("lines")
local objects = require("objects")
local questions = require("questions")
local ready = require("ready")
local retention = require("retention")
local rewinds = require("rewinds")
local schedules = require("schedules")
local sessions = require("sessions")
local settings = require("settings")
local timers = require("timers")
local work_dirs = require("work_dirs")

local BUDGET = 50

local function cancel_page(kind, id, parent, before)
  local ids = redis.call("ZRANGE", keys.open .. id, "(" .. (parent.cancelled_up_to or 0), before, "BYSCORE",
    "LIMIT", 0, BUDGET)
  for _, child_id in ipairs(ids) do
    local child = attempts.load(child_id)
    endings.cancel(child)
    parent.cancelled_up_to = child.sequence
  end
  if #ids == BUDGET then
    timers.set(kind, id, call.now)
  end
  return #ids
end

local handlers = { purge = retention.purge, sleepers = endings.wake_sleepers }

handlers.gate = limiters.wake_workers -- a limiter has opened
handlers.drop_objects = objects.drop_page
handlers.deltas = deltas.expire
handlers.desert = work_dirs.desert
handlers.drop_cleanups = work_dirs.drop_cleanups
handlers.execution = captures.expire
handlers.remove_questions = questions.remove_all
handlers.rewind = rewinds.go_on
handlers.watch = delivery.end_watch
handlers.stalled = schedules.wake_page
handlers.forget_schedule = declarers.forget

local claimed = {}

function handlers.tick(id)
  claimed[#claimed + 1] = schedules.claim(id)
end

function handlers.withdraw_questions(id)
  local attempt = attempts.load(id)
  return attempt and questions.withdraw_all(attempt)
end

-- These are wrapped so that a script which fires none of them does not set their modules up.
function handlers.line(id)
  return lines.on_timer(id)
end

function handlers.called(id)
  return lines.on_missed_call(id)
end

function handlers.reservations(id)
  return lines.on_owner_gone(id)
end

function handlers.budget(id)
  return lines.on_answer(id)
end

function handlers.review(id)
  return limits.review_from(id)
end

function handlers.announce(key)
  executions.announce(executions.load(key))
end

function handlers.wake(id)
  ready.wake(attempts.load(id))
end

function handlers.deadline(id)
  local attempt = attempts.load(id)
  if not endings.end_if_cancelled(attempt) then
    endings.impose(attempt, "timeout")
  end
end

function handlers.grace(id)
  endings.end_if_cancelled(attempts.load(id))
end

function handlers.settle(id)
  local attempt = attempts.load(id)
  return attempt and delivery.settle(attempt)
end

function handlers.cancel_children(id)
  local parent = attempts.load(id)
  if parent then
    attempts.save(parent)
    return cancel_page("cancel_children", id, parent, "+inf")
  end
end

function handlers.cancel_session(sid)
  local session = sessions.load(sid)
  sessions.save(session)
  return cancel_page("cancel_session", sid, session, session.cancel.sequence)
end

local function fire(timer)
  local kind, id = timer.name:match("^(.-):(.*)$")
  redis.call("ZREM", timer.key, timer.name)
  if handlers[kind] then
    return handlers[kind](id)
  end
  -- A later release set it, and one of its processes will fire it.
  timers.set(kind, id, call.now + settings.lease)
end

local timer_handlers = {}

-- The schedules that are due a tick. Those that a script does not hand to its caller are due again in a sweep.
function timer_handlers.claimed_schedules()
  return claimed
end

-- Returns the ms until the next timer, which is 0 if the budget ran out first.
function timer_handlers.run_due()
  local spent = 0
  while true do
    local timer = timers.first()
    local wait = timer and math.max(timer.at - call.now, 0)
    if wait ~= 0 then
      return wait
    elseif spent >= BUDGET then
      call.alarm(call.now)
      return 0
    end
    spent = spent + 1 + (fire(timer) or 0)
  end
end

return timer_handlers
