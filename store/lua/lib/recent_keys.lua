-- Idempotency keys of something that may live for ever: the latest 1,000 at least, and at most twice that.
-- They are in a hash, and the earlier ones in a second, whose name ends in a tilde.
local recent_keys = {}

local KEPT = 1000

-- What was noted for the key, if it is still known.
function recent_keys.find(hash, key)
  return redis.call("HGET", hash, key) or redis.call("HGET", hash .. "~", key) or nil
end

function recent_keys.trim(hash)
  if redis.call("HLEN", hash) >= KEPT then
    redis.call("COPY", hash, hash .. "~", "REPLACE")
    redis.call("UNLINK", hash)
  end
end

function recent_keys.add(hash, key, value)
  recent_keys.trim(hash)
  redis.call("HSET", hash, key, value)
end

function recent_keys.remove(hash)
  redis.call("UNLINK", hash, hash .. "~")
end

return recent_keys
