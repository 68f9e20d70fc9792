-- Transcripts of sessions and agents. Entries are opaque, so the caller marks the system ones.
local attempts = require("attempts")
local keys = require("keys")

local transcripts = {}

-- A turn speaks for its session.
function transcripts.of(attempt)
  return attempt.kind == "turn" and attempt.sid or attempt.sid .. "/" .. attempts.agent(attempt)
end

function transcripts.length(name)
  return redis.call("LLEN", keys.transcript .. name)
end

-- Each entry is {text, system}.
function transcripts.append(name, entries, only_system)
  for _, entry in ipairs(entries) do
    if entry.system then
      redis.call("RPUSH", keys.system .. name, entry.text)
    end
    if entry.system or not only_system then
      redis.call("RPUSH", keys.transcript .. name, entry.text)
    end
  end
end

-- `staged` is what a parent turn has appended and not yet committed.
function transcripts.inherit(name, parent, mode, staged)
  local only_system = mode == "system_only"
  redis.call("COPY", (only_system and keys.system or keys.transcript) .. parent, keys.transcript .. name)
  redis.call("COPY", keys.system .. parent, keys.system .. name)
  transcripts.append(name, staged or {}, only_system)
end

function transcripts.remove(name)
  redis.call("UNLINK", keys.transcript .. name, keys.system .. name)
end

return transcripts
