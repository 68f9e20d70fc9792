#!lua flags=allow-oom
-- Gives a worker the best ready attempt that it serves, under a new lease.
-- Args: queue, routes, host, token, woken (this claim answers a wake-up from the broker).
-- Returns the claim, with the input attached, or nothing. A repeat of the token returns the same attempt.
local attempts = require("attempts")
local call = require("call")
local endings = require("endings")
local gates = require("gates")
local keys = require("keys")
local leases = require("leases")
local ready = require("ready")
local views = require("views")

local LOOKS = 16

local function next_attempt(args)
  for _ = 1, LOOKS do
    local attempt = attempts.load(ready.best(args.queue, args.routes, args.host))
    if not attempt or not endings.if_doomed(attempt) then
      return attempt
    end
  end
  call.ring(args.queue)
end

local function start(attempt, args)
  ready.take(attempt)
  gates.acquire(attempt)
  gates.count_start(attempt.subagent_name)
  leases.grant(attempt, args.host, args.token)
  -- Where one more loss would fail it, the owner confirms the start first, so that a loss before then is free.
  if (attempt.losses or 0) < attempt.recoveries then
    leases.begin(attempt)
  else
    attempt.execution_status = attempt.execution_status == "accepted" and "starting" or "waiting"
    attempts.note(attempt, "starting")
  end
end

return call.run(function(args)
  local attempt = attempts.load(redis.call("HGET", keys.owners, args.token))
  if not attempt then
    local rung = tonumber(redis.call("HGET", keys.rung, args.queue) or 0)
    if args.woken and rung > 1 then
      redis.call("HINCRBY", keys.rung, args.queue, -1)
    elseif args.woken then
      redis.call("HDEL", keys.rung, args.queue)
    end
    attempt = next_attempt(args)
    if not attempt then
      return nil
    end
    start(attempt, args)
    -- While work is ready, some wake-up must be on its way. Two for one fills idle slots quickly.
    if (args.woken or rung == 0) and ready.best(args.queue, args.routes, args.host) then
      call.ring(args.queue, 2)
    end
  end
  call.attach(redis.call("HGET", keys.content .. attempt.attempt_id, "input"))
  return views.claim(attempt)
end)
