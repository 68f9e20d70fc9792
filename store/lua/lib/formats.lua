-- Raises the namespace's stored format to that of this release.
local call = require("call")
local keys = require("keys")
local settings = require("settings")

-- The place for migrations. MIGRATIONS[n] rewrites a bounded share of what format n stored, and returns true once
-- none is left. Format 2 is a superset of format 1, and so needs none.
local MIGRATIONS = {}

local NAMED_WORKERS, LEAST_SILENCE = 20, 3000

local formats = {}

local function wait_for(what)
  call.refuse("UpgradePending", "an older release of Depute is still at work in this namespace, so this process "
    .. "waits to raise its format to %d; %s", settings.format, what)
end

-- Format 1 scripts never look at the mark, so its workers and beat would go on beside the new ones. No later release
-- sends a heartbeat or a beat's tick before it has raised the mark, so all that are live are of format 1.
local function refuse_while_format_1_runs()
  local silence, live = math.max(3 * settings.sweep, LEAST_SILENCE), {}
  local beat_at, quiet_since, quiet_at = unpack(redis.call("HMGET", keys.meta, "beat_at", "quiet_since", "quiet_at"))
  for i, process in ipairs(redis.call("ZRANGE", keys.alive, call.now, "+inf", "BYSCORE", "LIMIT", 0, NAMED_WORKERS)) do
    local worker = cjson.decode(cjson.decode(redis.call("HGET", keys.workers, process)).info)
    live[i] = ("the worker on %s (pid %d)"):format(worker.hostname, worker.pid)
  end
  table.sort(live)
  if call.now - (beat_at or 0) < silence then
    live[#live + 1] = "beat, wherever it runs"
  end
  if live[1] then
    redis.call("HDEL", keys.meta, "quiet_since", "quiet_at")
    wait_for("stop " .. table.concat(live, ", "))
  end
  -- One that never said goodbye may be silent only because Redis was away. It gets time in which Redis answers.
  if beat_at or redis.call("ZCOUNT", keys.alive, "(0", "+inf") > 0 then
    quiet_since = call.now - (quiet_at or 0) < silence * 2 / 3 and quiet_since or call.now
    if call.now - quiet_since < silence then
      redis.call("HSET", keys.meta, "quiet_since", quiet_since, "quiet_at", call.now)
      wait_for("its processes seem to have stopped, and a few more seconds will tell")
    end
    redis.call("HDEL", keys.meta, "quiet_since", "quiet_at")
  end
end

function formats.upgrade()
  if call.format == 1 then
    refuse_while_format_1_runs()
  end
  for from = call.format, settings.format - 1 do
    if MIGRATIONS[from] and not MIGRATIONS[from]() then
      call.refuse("UpgradePending", "this namespace is being migrated from format %d", from)
    end
    redis.call("HSET", keys.meta, "format", from + 1)
    call.format = from + 1
  end
end

-- Whether the namespace is past format 1, or no worker has been there that could need it.
function formats.is_free_of_format_1()
  return call.format > 1 or redis.call("EXISTS", keys.catalogue, keys.alive) == 0
end

-- For a client's call that stores what format 1 cannot. Where no worker has been yet, it raises the mark itself.
function formats.require_2(what)
  if not formats.is_free_of_format_1() then
    call.refuse("Conflict", "workers of an older release cannot %s; upgrade them first", what)
  elseif call.format == 1 then
    formats.upgrade()
  end
end

return formats
