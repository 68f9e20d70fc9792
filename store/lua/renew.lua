#!lua flags=allow-oom
-- Extends leases that stand alone, as those of explicit turns do. One that has lapsed and was not yet reclaimed is
-- extended too. Those that are under their process's lease are only asked about.
-- Args: leases (token -> attempt id), process, news_only (extends none).
-- Returns token -> "lost" or "stop" for those with news, in case their notification went missing.
local call = require("call")
local keys = require("keys")
local leases = require("leases")
local settings = require("settings")

-- A format 1 client that ends an attempt takes its token out of `leases` alone.
local function is_under(process, token)
  return redis.call("HEXISTS", keys.owned .. process, token) == 1
    and (call.format_1_sequences == 0 or redis.call("ZSCORE", keys.leases, token) or leases.under(process, token))
end

local function is_held(token, args)
  return args.process and is_under(args.process, token)
    or not args.news_only and redis.call("ZADD", keys.leases, "XX", "CH", call.now + settings.lease, token) == 1
    or redis.call("ZSCORE", keys.leases, token)
end

return call.run(function(args)
  local news = {}
  for token, id in pairs(args.leases) do
    if not is_held(token, args) then
      news[token] = "lost"
    elseif redis.call("ZSCORE", keys.timers, "grace:" .. id) then
      news[token] = "stop"
    end
  end
  return news
end)
