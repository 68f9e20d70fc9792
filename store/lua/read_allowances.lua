#!lua flags=no-writes
-- Lists a page of the named limits' allowances, with their use.
-- Args: name, tenant (both to narrow it), after (an id). Returns {allowances, next}.
local allowances = require("allowances")
local call = require("call")
local limits = require("limits")
local lines = require("lines")

local function view(id)
  local allowance, name, tenant = limits.allowance(id), limits.parse(id)
  local rules, cool_until = allowance.rules, allowance.state.cool_until or 0
  local found = {
    limit = name, tenant = tenant ~= "" and tenant or nil, per = rules.per, concurrency = rules.concurrency,
    running = allowances.in_use(id), waiting = lines.length(id), is_overridden = allowance.is_overridden,
    cooling_until = cool_until > call.now and cool_until or nil,
  }
  for _, meter in ipairs({ "requests", "tokens", "cost" }) do
    local rule = rules[meter]
    found[meter] = rule and { allowed = rule.text, amount = rule.amount, used = allowances.used(allowance, meter) }
  end
  return found
end

return call.run(function(args)
  local ids, page = limits.page(args.name, args.after and "(" .. args.after)
  if args.name and not (ids[1] or args.after) then
    call.refuse("NotFound", "no worker has declared a limit named '%s'", args.name)
  elseif args.tenant then
    return { allowances = { view(limits.id(args.name, args.tenant)) } }
  end
  local views = {}
  for i, id in ipairs(ids) do
    views[i] = view(id)
  end
  return { allowances = views, next = ids[page] }
end)
