#!lua flags=allow-oom
-- Extends leases. One that has lapsed and was not yet reclaimed is extended too.
-- Args: leases (token -> attempt id), news_only (extends none).
-- Returns token -> "lost" or "stop" for those with news, in case their notification went missing.
local call = require("call")
local keys = require("keys")
local settings = require("settings")

return call.run(function(args)
  local news = {}
  for token, id in pairs(args.leases) do
    if (args.news_only or redis.call("ZADD", keys.leases, "XX", "CH", call.now + settings.lease, token) == 0)
      and not redis.call("ZSCORE", keys.leases, token) then
      news[token] = "lost"
    elseif redis.call("ZSCORE", keys.timers, "grace:" .. id) then
      news[token] = "stop"
    end
  end
  return news
end)
