-- Rebuilds the indexes of lib/statuses.lua and lib/ended.lua after format 1 has written, and adds its failures to those
-- of lib/failures.lua. Until that is done, searches do without them.
-- Format 1 takes a sequence number whenever it accepts, starts or ends an attempt, so `call.format_1_sequences` tells.
-- `meta.indexed` is the value which that had when the last rebuild began, and `meta.reindex` is a rebuild under way.
local attempts = require("attempts")
local call = require("call")
local ended = require("ended")
local failures = require("failures")
local keys = require("keys")
local statuses = require("statuses")

local SOURCES = { "open", "completed", "failed", "cancelled" }
local PAGE, SAMPLE = 200, 25

local reindexing = {}

-- Whether the index has every attempt that it should.
function reindexing.is_complete()
  return call.format_1_sequences == tonumber(redis.call("HGET", keys.meta, "indexed") or 0)
end

-- Format 1 takes no number to consume a result or to remove a record, and so may leave entries that are out of date.
local function recheck_some()
  for _, id in ipairs(redis.call("ZRANDMEMBER", keys.statuses, SAMPLE)) do
    local attempt = attempts.load(id)
    if attempt then
      statuses.index(attempt)
    else
      statuses.remove(id)
    end
  end
  for _, kind in ipairs({ "job", "turn" }) do
    for _, member in ipairs(redis.call("ZRANDMEMBER", failures.key(kind), SAMPLE)) do
      if not attempts.load((failures.parse(member))) then
        failures.remove_member(kind, member)
      end
    end
  end
  for _, id in ipairs(redis.call("ZRANDMEMBER", keys.ended, SAMPLE)) do
    if not attempts.load(id) then
      ended.remove(id)
    end
  end
end

-- Indexes a page of what was accepted before the rebuild began, newest first. Returns whether none is left.
local function advance(rebuild)
  local room = PAGE
  while room > 0 and SOURCES[rebuild.source] do
    local source = keys.by_status .. SOURCES[rebuild.source]
    for _, id in ipairs(redis.call("ZRANGE", source, rebuild.top, "-inf", "BYSCORE", "REV", "LIMIT", 0, room)) do
      local attempt = attempts.load(id)
      if attempt.explicit and not attempt.terminal_at then
        return false -- a format 1 client may own this turn, and takes no number when it waits
      end
      statuses.index(attempt)
      if attempt.terminal_at then
        ended.add(attempt)
      end
      if attempt.execution_status == "failed" then
        failures.add(attempt)
      end
      rebuild.top, room = attempt.sequence - 1, room - 1
    end
    if room > 0 then
      rebuild.source, rebuild.top = rebuild.source + 1, rebuild.newest
    end
  end
  return room > 0
end

-- Does one sweep's share.
function reindexing.sweep()
  if call.format_1_sequences == 0 then
    return
  elseif reindexing.is_complete() then
    return recheck_some()
  end
  local rebuild = cjson.decode(redis.call("HGET", keys.meta, "reindex") or "{}")
  if rebuild.past ~= call.format_1_sequences then
    local newest = tonumber(redis.call("HGET", keys.meta, "sequence"))
    rebuild = { past = call.format_1_sequences, source = 1, top = newest, newest = newest }
    redis.call("UNLINK", keys.statuses, keys.ended)
  end
  if advance(rebuild) then
    redis.call("HSET", keys.meta, "indexed", rebuild.past)
    redis.call("HDEL", keys.meta, "reindex")
  else
    redis.call("HSET", keys.meta, "reindex", cjson.encode(rebuild))
  end
end

return reindexing
