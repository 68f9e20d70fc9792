-- Finds the attempt that kills its worker, and spares its neighbours.
-- An attempt that was lost while running is a suspect until it finishes a call. Suspects that die
-- together rerun with fewer others each time, and a further loss counts only against one that died alone.
local attempts = require("attempts")
local keys = require("keys")

local ANY_COMPANY = 1e9
local SPLIT = 4

local suspects = {}

function suspects.fits(attempt, process)
  local strictest = redis.call("ZRANGE", keys.suspects .. process, 0, 0, "WITHSCORES")[2] or ANY_COMPANY
  return redis.call("ZCARD", keys.suspects .. process) < math.min(strictest, attempt.company or ANY_COMPANY)
end

function suspects.enter(attempt)
  if attempt.losses then
    redis.call("ZADD", keys.suspects .. attempt.owner.host, attempt.company or ANY_COMPANY, attempt.attempt_id)
    redis.call("DEL", keys.died_with .. attempt.owner.host) -- it lives after all
  end
end

function suspects.leave(attempt)
  if attempt.losses then
    local process = attempt.owner.host
    redis.call("ZREM", keys.suspects .. process, attempt.attempt_id)
    if redis.call("EXISTS", keys.suspects .. process) == 0 then
      redis.call("DEL", keys.died_with .. process)
    end
  end
end

function suspects.clear(attempt)
  if attempt.losses then
    suspects.leave(attempt)
    attempt.losses, attempt.company = nil, nil
    attempts.save(attempt)
  end
end

-- A process's leases lapse over several sweeps, so the first one counts the suspects for the rest.
-- The count goes with the last of them, and has no expiry: if Redis evicted it, that one would seem to have died alone.
local function died_with(process)
  local count = redis.call("ZCARD", keys.suspects .. process)
  if count == 0 then
    return 0
  end
  return tonumber(redis.call("SET", keys.died_with .. process, count, "NX", "GET") or count)
end

function suspects.blame(attempt)
  local together = died_with(attempt.owner.host)
  if not attempt.losses then
    attempt.losses = 1
    return
  end
  if together <= 1 then
    attempt.losses = attempt.losses + 1
  end
  attempt.company = math.max(math.ceil(together / SPLIT), 1)
end

return suspects
