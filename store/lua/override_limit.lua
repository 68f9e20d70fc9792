#!lua flags=allow-oom
-- Lays an operator's rules over a limit, or over one tenant's allowance. With no rules it removes the override.
-- Args: name, tenant, rules.
local call = require("call")
local formats = require("formats")
local keys = require("keys")
local limits = require("limits")
local timer_handlers = require("timer_handlers")
local timers = require("timers")

local MAX_OVERRIDES = 10000

local function check(args, earlier)
  local declared = redis.call("HGET", keys.limits, args.name)
  if not declared then
    call.refuse("NotFound", "no worker has declared a limit named '%s'", args.name)
  elseif args.tenant and not cjson.decode(declared).per then
    call.refuse("InvalidInput", "the limit '%s' has no `per`, so all tenants share its one allowance", args.name)
  elseif args.rules and not earlier and redis.call("HLEN", keys.limit_overrides) >= MAX_OVERRIDES then
    call.refuse("LimitExceeded", "there may be %d overrides; remove some, or declare another limit", MAX_OVERRIDES)
  end
  formats.require_2("keep to a limit")
end

return call.run(function(args)
  local id = limits.id(args.name, args.tenant)
  local field = args.tenant and id or "#" .. args.name
  local earlier = redis.call("HGET", keys.limit_overrides, field)
  if args.rules or not earlier then
    check(args, earlier)
  end
  if args.rules then
    local rules = cjson.decode(earlier or "{}")
    for meter, rule in pairs(args.rules) do
      rules[meter] = rule
    end
    redis.call("HSET", keys.limit_overrides, field, cjson.encode(rules))
  else
    redis.call("HDEL", keys.limit_overrides, field)
  end
  limits.reload()
  limits.index(id)
  timers.set(args.tenant and "line" or "review", id, call.now)
  timer_handlers.run_due()
end)
