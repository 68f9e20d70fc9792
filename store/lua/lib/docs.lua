-- JSON documents, read once in a script and written back when it ends.
local docs = {}
local cache, dirty = {}, {}

function docs.load(key)
  local doc = cache[key]
  if doc == nil then
    local raw = redis.call("GET", key)
    doc = raw and cjson.decode(raw)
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
    redis.call("SET", key, cjson.encode(doc))
  end
end

return docs
