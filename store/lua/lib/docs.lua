-- Documents, read once in a script and written back when it ends. MessagePack takes half the time of JSON.
local docs = {}
local cache, dirty = {}, {}

function docs.load(key)
  local doc = cache[key]
  if doc == nil then
    local raw = redis.call("GET", key)
    doc = raw and cmsgpack.unpack(raw)
    cache[key] = doc
  end
  return doc or nil
end

function docs.save(key, doc)
  cache[key], dirty[key] = doc, doc
end

function docs.delete(key)
  cache[key], dirty[key] = false, nil
  redis.call("DEL", key)
end

function docs.flush()
  for key, doc in pairs(dirty) do
    redis.call("SET", key, cmsgpack.pack(doc))
  end
end

return docs
