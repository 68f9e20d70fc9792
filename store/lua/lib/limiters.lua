-- What holds a subagent back across the fleet: concurrency, rate, cooldown and pause.
local attempts = require("attempts")
local call = require("call")
local docs = require("docs")
local keys = require("keys")
local signals = require("signals")

-- A start that came this late is made up for, or timer latency would lower a high rate.
local RATE_SLACK_MS = 10
local GRANTS = 16

local gates = {}

function gates.load(name)
  return docs.load(keys.gate .. name) or { routes = {} }
end

-- A gate lasts as long as its definition is in the catalogue, or something holds it shut.
function gates.save(name, gate)
  if next(gate.routes) or gate.paused or (gate.cool_until or 0) > call.now then
    docs.save(keys.gate .. name, gate)
  else
    docs.delete(keys.gate .. name)
  end
end

local function is_full(scope, limit)
  return limit and tonumber(redis.call("HGET", keys.held, scope) or 0) >= limit
end

-- Why no attempt of this name may start now, and until when if only time has to pass.
function gates.closed(name)
  local gate = gates.load(name)
  if gate.paused then
    return "paused"
  elseif (gate.cool_until or 0) > call.now then
    return "cooldown", gate.cool_until
  elseif is_full(name, gate.concurrency) then
    return "concurrency"
  elseif gate.interval and (gate.next_at or 0) > call.now then
    return "rate", math.ceil(gate.next_at)
  end
end

function gates.session_is_full(name, sid)
  return is_full(name .. "/" .. sid, gates.load(name).session_concurrency)
end

function gates.ring(name)
  for _, queue in pairs(gates.load(name).routes) do
    call.ring(queue)
  end
end

function gates.count_start(name)
  local gate = gates.load(name)
  if gate.interval then
    gate.next_at = math.max(gate.next_at or call.now, call.now - RATE_SLACK_MS) + gate.interval
    gates.save(name, gate)
  end
end

-- Takes the attempt's concurrency limits, or puts it in line for the one that is full.
function gates.acquire(attempt)
  local name, gate = attempt.subagent_name, gates.load(attempt.subagent_name)
  if attempt.holds_limits or not (gate.concurrency or gate.session_concurrency) then
    return true
  end
  local own = name .. "/" .. attempt.sid
  local full = is_full(own, gate.session_concurrency) and own or is_full(name, gate.concurrency) and name
  gates.leave_line(attempt)
  if full then
    redis.call("ZADD", keys.blocked .. full, attempt.sequence, attempt.attempt_id)
    attempt.blocked_on = full
  else
    redis.call("HINCRBY", keys.held, name, 1)
    redis.call("HINCRBY", keys.held, own, 1)
    attempt.holds_limits = true
  end
  attempts.save(attempt)
  return not full
end

function gates.leave_line(attempt)
  if attempt.blocked_on then
    redis.call("ZREM", keys.blocked .. attempt.blocked_on, attempt.attempt_id)
    attempt.blocked_on = nil
  end
end

-- Owners that are in line go before work that has not started.
local function grant(scope)
  for _, id in ipairs(redis.call("ZRANGE", keys.blocked .. scope, 0, GRANTS - 1)) do
    local waiter = attempts.load(id)
    if gates.acquire(waiter) then
      return signals.tell_owner(waiter, "go")
    elseif waiter.blocked_on == scope then
      return
    end
  end
end

-- Returns whether the attempt held any limit.
function gates.release(attempt)
  gates.leave_line(attempt)
  if not attempt.holds_limits then
    return false
  end
  attempt.holds_limits = nil
  local scopes = { attempt.subagent_name .. "/" .. attempt.sid, attempt.subagent_name }
  for _, scope in ipairs(scopes) do
    if redis.call("HINCRBY", keys.held, scope, -1) <= 0 then
      redis.call("HDEL", keys.held, scope)
    end
  end
  for _, scope in ipairs(scopes) do
    grant(scope)
  end
  return true
end

return gates
