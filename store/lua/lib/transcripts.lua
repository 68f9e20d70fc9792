-- Transcripts of sessions and agents. Each has a log of its entries, and one of those that the caller marked as system
-- entries. What it shows is a list of spans, {log, first, stop}: what it inherited, then its own logs but for their
-- holes. Its layout has both, and counts the borrowers that keep its logs after it is removed.
local attempts = require("attempts")
local call = require("call")
local docs = require("docs")
local keys = require("keys")
local logs = require("logs")

local KINDS = { "transcript", "system" }

local transcripts = {}

local function layout_of(name)
  return docs.load(keys.layout .. name) or { inherited = {}, holes = {}, lenders = {}, borrowers = 0 }
end

local function destroy(name)
  for _, kind in ipairs(KINDS) do
    logs.remove(kind .. ":" .. name)
  end
  docs.delete(keys.layout .. name)
end

local function extend(spans, more)
  for _, span in ipairs(more or {}) do
    spans[#spans + 1] = span
  end
  return spans
end

-- A turn speaks for its session.
function transcripts.of(attempt)
  return attempt.kind == "turn" and attempt.sid or attempt.sid .. "/" .. attempts.agent(attempt)
end

-- `kind` is "transcript" for all its entries, or "system".
function transcripts.spans(name, kind)
  local layout, id, first = layout_of(name), kind .. ":" .. name, 0
  local spans = extend({}, layout.inherited[kind])
  for _, hole in ipairs(extend(extend({}, layout.holes[id]), { { logs.length(id), 0 } })) do
    spans[#spans + 1] = first < hole[1] and { id, first, hole[1] } or nil
    first = hole[2]
  end
  return spans
end

-- Each entry is {text, system}. Returns the spans that it added, the one in the log of all entries first.
function transcripts.append(name, entries)
  local texts, system, layout = {}, {}, layout_of(name)
  for _, entry in ipairs(entries) do
    texts[#texts + 1], system[#system + 1] = entry.text, entry.system and entry.text or nil
  end
  if layout.is_removed then
    layout.is_removed = nil
    docs.save(keys.layout .. name, layout)
  end
  return { logs.append("transcript:" .. name, texts), (logs.append("system:" .. name, system)) }
end

-- The same, for an attempt's own. Its record notes the offsets of all that it has added.
function transcripts.append_for(attempt, entries)
  local spans = transcripts.append(transcripts.of(attempt), entries)
  if spans[1] then
    attempt.appended = { spans[1][1], (attempt.appended or spans[1])[2], spans[1][3] }
    attempts.save(attempt)
  end
  return spans
end

-- Takes a span of its own out of what it shows.
function transcripts.hide(name, span)
  local layout, id, first, stop, holes = layout_of(name), span[1], span[2], span[3], {}
  for _, hole in ipairs(layout.holes[id] or {}) do
    if hole[2] < first or hole[1] > stop then
      holes[#holes + 1] = hole
    else
      first, stop = math.min(first, hole[1]), math.max(stop, hole[2])
    end
  end
  holes[#holes + 1] = { first, stop }
  table.sort(holes, function(one, other) return one[1] < other[1] end)
  layout.holes[id] = holes
  docs.save(keys.layout .. name, layout)
end

function transcripts.borrow(name)
  local layout = layout_of(name)
  layout.borrowers = layout.borrowers + 1
  docs.save(keys.layout .. name, layout)
end

function transcripts.give_back(name)
  local layout = layout_of(name)
  layout.borrowers = layout.borrowers - 1
  docs.save(keys.layout .. name, layout)
  if layout.is_removed and layout.borrowers == 0 then
    destroy(name)
  end
end

-- While its logs are borrowed they stay, all hidden, so that a later agent of that name starts empty.
function transcripts.remove(name)
  for lender in pairs(layout_of(name).lenders) do
    transcripts.give_back(lender)
  end
  local layout = layout_of(name)
  if layout.borrowers == 0 then
    return destroy(name)
  end
  layout.inherited, layout.lenders, layout.is_removed = {}, {}, true
  for _, kind in ipairs(KINDS) do
    transcripts.hide(name, { kind .. ":" .. name, 0, logs.length(kind .. ":" .. name) })
  end
end

-- What a turn has yet to commit is stored once for all its children, in a transcript that only they keep.
local function lend_staged(parent, staged)
  local name = parent .. "~" .. staged.digest
  if logs.length("transcript:" .. name) == 0 then
    transcripts.append(name, staged.entries)
  end
  return name
end

-- Workers of format 1 read only the lists.
local function copy(name, parent, only_system, staged)
  redis.call("COPY", (only_system and keys.system or keys.transcript) .. parent, keys.transcript .. name)
  redis.call("COPY", keys.system .. parent, keys.system .. name)
  transcripts.append(name, staged and staged.entries or {})
end

-- `staged` is {digest, entries}, of what a parent turn has appended. With `system_only` it has only system entries.
function transcripts.inherit(name, parent, mode, staged)
  local only_system = mode == "system_only"
  if call.format == 1 then
    return copy(name, parent, only_system, staged)
  end
  local layout, lent = layout_of(name), staged and lend_staged(parent, staged)
  for _, kind in ipairs(KINDS) do
    local source = only_system and "system" or kind
    layout.inherited[kind] = extend(transcripts.spans(parent, source), lent and transcripts.spans(lent, source))
    for _, span in ipairs(layout.inherited[kind]) do
      layout.lenders[span[1]:match(":(.*)")] = true
    end
  end
  -- A namesake that was removed may have lent to the parent, and must not keep itself.
  layout.lenders[name], layout.is_removed = nil, nil
  if layout.inherited.transcript[1] then
    docs.save(keys.layout .. name, layout)
  end
  for lender in pairs(layout.lenders) do
    transcripts.borrow(lender)
  end
  if lent then
    layout_of(lent).is_removed = true
  end
end

return transcripts
