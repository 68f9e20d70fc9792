-- Named agents whose records have all expired. Each keeps its transcript until its session goes, or it is crowded out.
local attempts = require("attempts")
local keys = require("keys")
local settings = require("settings")
local transcripts = require("transcripts")

-- More than one, so that a session comes down to a limit that was lowered.
local CROWDED_OUT_AT_ONCE = 10

local idle_agents = {}

-- Drops the transcripts of up to `count` of them, the longest idle first. Returns how many there were.
function idle_agents.forget(session, count)
  local names = redis.call("ZRANGE", keys.idle_agents .. session.sid, 0, count - 1)
  for _, name in ipairs(names) do
    redis.call("ZREM", keys.idle_agents .. session.sid, name)
    if not attempts.of_agent(session, name) then -- a client of format 1 takes a name without unlisting it
      transcripts.remove(transcripts.of({ sid = session.sid, agent_id = name }))
    end
  end
  return #names
end

-- Takes the transcript of an agent whose latest attempt is being removed. Returns whether it did.
function idle_agents.keep(attempt)
  if not attempts.is_named(attempt) or not transcripts.compacted(transcripts.of(attempt))[1] then
    return false
  end
  local key = keys.idle_agents .. attempt.sid
  -- Records expire in another order than attempts end, so this one may itself be the longest idle.
  redis.call("ZADD", key, attempt.terminal_at, attempt.agent_id)
  local excess = redis.call("ZCARD", key) - settings.max_idle_agents
  if excess > 0 then
    idle_agents.forget(attempts.session(attempt), math.min(excess, CROWDED_OUT_AT_ONCE))
  end
  return true
end

-- Hands the transcript of the attempt's agent back to it. Returns whether one was kept.
function idle_agents.resume(attempt)
  return attempt.agent_id and redis.call("ZREM", keys.idle_agents .. attempt.sid, attempt.agent_id) == 1
end

return idle_agents
