-- Sessions and their event streams.
local call = require("call")
local docs = require("docs")
local keys = require("keys")
local pubsub = require("pubsub")
local settings = require("settings")
local timers = require("timers")

local sessions = {}

function sessions.load(sid)
  return docs.load(keys.session .. sid)
end

function sessions.save(session)
  session.active_at = call.now
  docs.save(keys.session .. session.sid, session)
end

function sessions.named(id)
  local sid = redis.call("HGET", keys.sessions, id)
  return sid and sessions.load(sid) or nil
end

function sessions.create(id)
  local sequence = call.sequence()
  local session = {
    id = id, sid = "s" .. sequence, ticket = sequence, open = 0, events = 0, continuations = 0, profiles = {},
  }
  redis.call("HSET", keys.sessions, id, session.sid)
  redis.call("ZADD", keys.retention, call.now + settings.session_retention, session.sid)
  sessions.save(session)
  return session
end

-- For a write through a handle, whose `metadata` is a JSON object as text, or nil to leave the session's as it is.
function sessions.open(id, metadata)
  local session = sessions.named(id) or sessions.create(id)
  if metadata then
    session.metadata = metadata ~= "{}" and metadata or nil
    sessions.save(session)
  end
  return session
end

-- Gives a new attempt the session's metadata, under its own. Parsing would change users' numbers, so the texts are
-- joined: traits begin with their metadata, and of two equal keys the later wins.
function sessions.label(session, attempt)
  if session.metadata then
    local traits = attempt.traits or "{}"
    local own = traits:match('^{"metadata":{(.*)$')
    local rest = own and "," .. own or traits == "{}" and "}}" or "}," .. traits:sub(2)
    attempt.traits = '{"metadata":' .. session.metadata:sub(1, -2) .. rest
  end
end

-- Wakes whoever waits for the session's turn or follows its events.
function sessions.notify(session)
  if call.first(session) then
    pubsub.notify("session:" .. session.id)
  end
end

function sessions.emit(session, event)
  session.events = session.events + 1
  event.at = call.now
  redis.call("XADD", keys.events .. session.sid, "MAXLEN", "~", settings.max_events,
    ("%d-0"):format(session.events), "event", cmsgpack.pack(event))
  sessions.save(session)
  sessions.notify(session)
end

-- Fences the session and frees its id. The purge timer removes the rest.
function sessions.delete(session)
  session.deleted = true
  sessions.save(session)
  redis.call("HDEL", keys.sessions, session.id)
  timers.set("purge", session.sid, call.now)
  sessions.notify(session)
end

return sessions
