-- Ownership. A fence is {attempt_id, generation, token}: the generation orders owners, and the random
-- token tells two apart when a promoted replica issues a generation twice.
-- A record stores its owner's process as `owner.host`.
local attempts = require("attempts")
local call = require("call")
local executions = require("executions")
local keys = require("keys")
local limiters = require("limiters")
local pubsub = require("pubsub")
local ready = require("ready")
local settings = require("settings")
local stamps = require("stamps")
local statuses = require("statuses")
local suspects = require("suspects")
local timers = require("timers")

local leases = {}

function leases.grant(attempt, process, token)
  attempt.generation = attempt.generation + 1
  attempt.owner = { host = process, token = token, lease = settings.lease }
  redis.call("ZADD", keys.leases, call.now + settings.lease, token)
  redis.call("HSET", keys.owners, token, attempt.attempt_id)
  suspects.enter(attempt)
end

-- The owner's function is about to run.
function leases.begin(attempt)
  attempt.owner.began, attempt.execution_status = true, "running"
  statuses.index(attempt)
  attempts.note(attempt, "running")
  if not attempt.started_at then
    attempt.started_at = call.now
    attempts.emit(attempt, "started")
  end
end

function leases.owned(fence)
  local attempt = attempts.visible(fence.attempt_id)
  local owner = attempt and attempt.owner
  return owner and owner.token == fence.token and attempt.generation == fence.generation and attempt or nil
end

-- `fence.breaks` counts the caller's interrupted calls. One of those may yet arrive, and would undo what came after it.
-- A fence that `is_shared` by several processes has no such count.
-- `fence.writes` has the number of this write, and of the last that the caller has seen acknowledged.
function leases.fence(fence)
  local attempt = leases.owned(fence) or call.refuse("Fenced", "generation %d no longer owns attempt %s",
    fence.generation, fence.attempt_id)
  if fence.writes and fence.writes.acknowledged > stamps.last_write(attempt) then
    call.refuse("WritesLost", "Redis has lost writes to attempt %s that it had acknowledged", fence.attempt_id)
  end
  if fence.breaks ~= attempt.owner.breaks and not fence.is_shared then
    if (fence.breaks or 0) < (attempt.owner.breaks or 0) then
      call.refuse("Interrupted", "a later write to attempt %s has overtaken this one", fence.attempt_id)
    end
    attempt.owner.breaks = fence.breaks
    attempts.save(attempt)
  end
  call.on_success = function() stamps.apply(attempt, fence) end
  return attempt
end

-- Gives up what only a running attempt needs.
function leases.rest(attempt)
  suspects.leave(attempt)
  if limiters.release(attempt) then
    ready.reopen(attempt.subagent_name, attempt.sid)
  elseif attempt.company then
    call.wake_workers(attempt.queue)
  end
end

-- A timer does it, since there may be thousands.
function leases.free_reservations(attempt)
  if attempt.has_reserved and redis.call("EXISTS", keys.reservations .. attempt.attempt_id) == 1 then
    timers.set("reservations", attempt.attempt_id, call.now)
  end
end

function leases.drop(attempt)
  if attempt.running then
    executions.abandon(attempt)
  end
  leases.rest(attempt)
  leases.free_reservations(attempt)
  redis.call("ZREM", keys.leases, attempt.owner.token)
  redis.call("HDEL", keys.owners, attempt.owner.token)
  attempt.owner = nil
  attempts.save(attempt)
end

-- Drops the lease of an owner that did not ask for it.
function leases.revoke(attempt)
  pubsub.tell_owner(attempt, "lost")
  leases.drop(attempt)
end

return leases
