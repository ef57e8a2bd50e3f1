-- SPDX-License-Identifier: GPL-2.0
--
-- A dissector for MetaRoCE 1.0 and metaroce's extensions, for Wireshark 4.4 or later.
-- Section numbers are those of the specification.
--
-- luacheck: read globals DissectorTable Pref ProtoExpert ProtoField Proto base expert

local metaroce = Proto("metaroce", "MetaRoCE")
local esun = Proto("metaroce_esun", "ESUN for MetaRoCE")

local UDP_PORT, ETHERTYPE_DIRECT, ETHERTYPE_ESUN = 2766, 0x88b6, 0xfc0e
local MCRC_SIZE, VECTOR_SIZE = 4, 32
local CONTROL, UNRELIABLE = 0xdf, 0x8002
local SACK, HRNR, BRNR = 0x01, 0x20, 0x40
local GREETING_ID, GREETING_MAGIC, ADDRESS_SIZE = 0xffff, "MRG1", 16

metaroce.prefs.check_mcrc = Pref.bool("Check the mCRC", true, "Slow on large captures")

-- Each opcode's name, and the headers that follow the base header (table 8.1).
local OPCODES = {
	[0xc0] = { "Send", "meth" },
	[0xc1] = { "Send with Immediate", "meth", "immediate" },
	[0xc2] = { "Write with Immediate Present", "meth", "reth", "immediate" },
	[0xc3] = { "Send with Invalidate", "meth", "invalidate" },
	[0xc4] = { "Send Last", "meth" },
	[0xc6] = { "Write", "meth", "reth" },
	[0xc7] = { "Write with Immediate", "meth", "reth" },
	[0xcc] = { "Read Request", "meth", "reth" },
	[0xcd] = { "Read Request with Immediate", "meth", "reth", "immediate" },
	[0xce] = { "Flush", "meth", "reth" },
	[0xcf] = { "Read Response", "meth" },
	[0xd0] = { "RNR-Cancel", "cancel" },
	[0xd1] = { "Ack", "ack" },
	[0xd2] = { "Atomic Response", "meth", "original" },
	[0xd3] = { "Reserved Atomic", "meth", "atomic" },
	[0xd4] = { "Fetch-Add", "meth", "atomic" },
	[0xd5] = { "Compare-Swap", "meth", "atomic" },
	[0xd6] = { "Fetch-Min or Fetch-Max", "meth", "atomic" },
	[0xd7] = { "Fetch-And or Fetch-Or", "meth", "atomic" },
	[0xde] = { "Reliable Control", "meth", "control" },
	[CONTROL] = { "Control", "control" },
}

-- The same for each type of control packet.
local CONTROL_TYPES = {
	[0] = { "Echo Request", "echo" },
	[1] = { "Echo Response", "echo" },
	[0x8000] = { "Datagram", "datagram" },
	[0x8001] = { "Trim Notice" },
	[UNRELIABLE] = { "UC", "unreliable", "reth" },
	[0x8003] = { "PSP Challenge", "question", "lookback" },
	[0x8004] = { "PSP Answer", "question", "floor" },
	[0x8005] = { "PSP Wrong Key" },
}

-- The compare field of a reducing atomic chooses between its opcode's two operations.
local REDUCTIONS = { [0xd6] = { [0] = "Min", "Max" }, [0xd7] = { [0] = "And", "Or" } }

local STATUSES = {
	[0x00] = "Ack",
	[SACK] = "SACK",
	[0x60] = "NAK: Flow Unsupported",
	[0x61] = "NAK: Invalid Request",
	[0x62] = "NAK: Access Error",
	[0x63] = "NAK: Operational Error",
}
for code = 0, 31 do
	STATUSES[HRNR + code] = "HRNR"
	STATUSES[BRNR + code] = "BRNR"
end

local ECHO_ERRORS = {
	[0] = "None",
	[1] = "Unknown QP",
	[3] = "Unknown tag",
	[4] = "Source address is not the QP's",
	[5] = "Destination address is not the flow's",
	[6] = "Flow unsupported",
}

local function names(kinds)
	local result = {}
	for code, kind in pairs(kinds) do
		result[code] = kind[1]
	end
	return result
end

local fields = {}

local function field(name, kind, label, ...)
	fields[name] = ProtoField[kind]("metaroce." .. name, label, ...)
end

field("opcode", "uint8", "Opcode", base.HEX, names(OPCODES))
field("connection_id", "uint8", "Connection id (extension)")
field("version", "uint16", "Version", base.DEC, nil, 0xf000)
field("flow", "uint16", "Flow", base.DEC, nil, 0x0fff)
field("dst_qp", "uint32", "Destination QP")
field("src_qp", "uint32", "Source QP")
field("fsn", "uint16", "FSN")
field("una", "uint16", "UNA")
field("tag", "uint8", "Tag")
field("ack_request", "bool", "Ack request", 8, nil, 0x80)
field("retransmitted", "bool", "Retransmitted", 8, nil, 0x40)
field("timed_out", "bool", "By timeout", 8, nil, 0x20)
field("solicited", "bool", "Solicited (extension)", 8, nil, 0x10)
field("pad", "uint8", "Pad count", base.DEC, nil, 0x0f)
field("posn", "uint32", "POSN")
field("csn", "uint16", "CSN")
field("msn", "uint16", "MSN")
field("rate", "uint32", "Rate hint (Gb/s)")
field("timestamp", "uint32", "Timestamp")
field("address", "uint64", "Address", base.HEX)
field("rkey", "uint32", "R_Key", base.HEX)
field("length", "uint32", "Message length")
field("immediate", "uint32", "Immediate data", base.HEX)
field("invalidate", "uint32", "R_Key to invalidate", base.HEX)
field("operand", "uint64", "Swap or add data")
field("compare", "uint64", "Compare data")
field("reduction", "string", "Reduction")
field("original", "uint64", "Original data")
field("ce", "uint8", "CE count", base.DEC, nil, 0x0f)
field("cumulative", "uint16", "Cumulative FSN")
field("max_fsn", "uint16", "Max FSN")
field("status", "uint8", "Status", base.HEX, STATUSES)
field("backoff", "uint32", "Backoff (us)")
field("cdmsn", "uint16", "CDMSN")
field("ports", "uint16", "Active ports", base.HEX)
field("sack_vector", "bytes", "SACK vector")
field("rnr_vector", "bytes", "RNR vector")
field("selected", "uint16", "Acknowledged FSN")
field("refused", "uint16", "Refused FSN")
field("missing", "uint16", "Missing FSN")
field("flows", "uint16", "Flow count")
field("posted_csn", "uint16", "Posted CSN")
field("type", "uint16", "Control type", base.HEX, names(CONTROL_TYPES))
field("identifier", "uint16", "Identifier")
field("error", "uint8", "Error state", base.DEC, ECHO_ERRORS)
field("qkey", "uint32", "Q_Key", base.HEX)
field("datagram.has_immediate", "bool", "With immediate", 8, nil, 0x01)
field("datagram.solicited", "bool", "Solicited", 8, nil, 0x02)
field("uc.flags", "uint8", "Flags", base.HEX)
field("uc.write", "bool", "Write", 8, nil, 0x01)
field("uc.has_immediate", "bool", "With immediate", 8, nil, 0x02)
field("uc.has_invalidate", "bool", "With invalidate", 8, nil, 0x04)
field("uc.solicited", "bool", "Solicited", 8, nil, 0x08)
field("uc.message", "uint64", "Message number")
field("greeting.flags", "uint16", "Flags", base.HEX)
field("greeting.reply", "bool", "Reply", 16, nil, 0x01)
field("greeting.strict", "bool", "Strict", 16, nil, 0x02)
field("greeting.send_last", "bool", "Uses Send Last", 16, nil, 0x04)
field("greeting.has_receive_psn", "bool", "Has a receive PSN", 16, nil, 0x08)
field("greeting.has_send_psn", "bool", "Has a send PSN", 16, nil, 0x10)
field("greeting.epoch", "uint32", "Epoch")
field("greeting.peer_epoch", "uint32", "Peer's epoch")
field("greeting.receive_psn", "uint32", "Receive PSN", base.HEX)
field("greeting.send_psn", "uint32", "Send PSN", base.HEX)
field("greeting.address", "ipv6", "Address")
field("question.nonce", "bytes", "Nonce")
field("question.spi", "uint32", "SPI", base.HEX)
field("question.stream", "uint32", "Stream", base.HEX)
field("question.source", "ipv6", "Source")
field("question.destination", "ipv6", "Destination")
field("lookback", "uint32", "Lookback (us)")
field("floor", "uint32", "Lowest sequence number")
field("payload", "bytes", "Payload")
field("padding", "bytes", "Padding")
field("mcrc", "uint32", "mCRC", base.HEX)
field("mcrc_ok", "bool", "mCRC is correct")
metaroce.fields = fields

local function problem(name, text, group, severity)
	return ProtoExpert.new("metaroce.expert." .. name, text, expert.group[group],
		expert.severity[severity])
end

local experts = {
	short = problem("short", "Too short for its headers", "MALFORMED", "ERROR"),
	mcrc = problem("mcrc", "Wrong mCRC", "CHECKSUM", "ERROR"),
	opcode = problem("opcode", "Undefined opcode", "PROTOCOL", "ERROR"),
	version = problem("version", "Version is not 0", "PROTOCOL", "ERROR"),
	nak = problem("nak", "Negative acknowledgment", "RESPONSE_CODE", "WARN"),
	retransmission = problem("retransmission", "Retransmission", "SEQUENCE", "NOTE"),
}
metaroce.experts = experts

-- A header has a title, a size and fields: { name, offset, size }. `finish`, if it has one, is
-- called with the packet, the header's bytes and its subtree once the fields are shown.
local HEADERS = {}

-- Shows the next header. Returns false if the packet ends before it does.
local function dissect_header(packet, name)
	local header = HEADERS[name]
	if packet.offset + header.size > packet.limit then
		packet.tree:add_proto_expert_info(experts.short)
		return false
	end
	local bytes = packet.buffer(packet.offset, header.size)
	local tree = header.title and packet.tree:add(bytes, header.title) or packet.tree
	for _, place in ipairs(header) do
		tree:add(fields[place[1]], bytes(place[2], place[3]))
	end
	packet.offset = packet.offset + header.size
	return not header.finish or header.finish(packet, bytes, tree) ~= false
end

-- Names the packet after an entry of OPCODES or CONTROL_TYPES, and shows that entry's headers.
local function dissect_kind(packet, kind)
	packet.name = kind[1]
	for index = 2, #kind do
		if not dissect_header(packet, kind[index]) then
			return false
		end
	end
	return true
end

local function note(packet, format, ...)
	table.insert(packet.notes, format:format(...))
end

HEADERS.base = {
	size = 12,
	{ "opcode", 0, 1 }, { "connection_id", 1, 1 }, { "version", 2, 2 }, { "flow", 2, 2 },
	{ "dst_qp", 4, 4 }, { "src_qp", 8, 4 },
	finish = function(packet, bytes)
		local word, kind = bytes(2, 2):uint(), OPCODES[bytes(0, 1):uint()]
		note(packet, "QP=%d Flow=%d", bytes(4, 4):uint(), word & 0xfff)
		packet.connection_id = bytes(1, 1):uint()
		if packet.connection_id ~= 0 then
			note(packet, "Conn=%d", packet.connection_id)
		end
		if word >> 12 ~= 0 then
			packet.tree:add_proto_expert_info(experts.version)
		end
		if not kind then
			packet.tree:add_proto_expert_info(experts.opcode)
		end
		-- UC has fields of its own in place of the control header's id and timestamp.
		if bytes(0, 1):uint() == CONTROL and packet.offset + 2 <= packet.limit
			and packet.buffer(packet.offset, 2):uint() == UNRELIABLE then
			kind = CONTROL_TYPES[UNRELIABLE]
		end
		return dissect_kind(packet, kind or { "Undefined" })
	end,
}

HEADERS.meth = {
	title = "Data header", size = 20,
	{ "fsn", 0, 2 }, { "una", 2, 2 }, { "tag", 4, 1 },
	{ "ack_request", 5, 1 }, { "retransmitted", 5, 1 }, { "timed_out", 5, 1 },
	{ "solicited", 5, 1 }, { "pad", 5, 1 },
	{ "csn", 8, 2 }, { "msn", 10, 2 }, { "timestamp", 16, 4 },
	finish = function(packet, bytes, tree)
		local flags, posn, rate = bytes(5, 1):uint(), bytes(6, 2):uint(), bytes(12, 4)
		-- With a connection id, the POSN goes on in the upper half of the rate.
		if packet.connection_id ~= 0 then
			posn, rate = bytes(12, 2):uint() << 16 | posn, bytes(14, 2)
		end
		tree:add(fields.posn, bytes(6, 2), posn)
		tree:add(fields.rate, rate)
		packet.pad = flags & 0x0f
		note(packet, "FSN=%d Tag=%d MSN=%d POSN=%d", bytes(0, 2):uint(), bytes(4, 1):uint(),
			bytes(10, 2):uint(), posn)
		if flags & 0x40 ~= 0 then
			tree:add_proto_expert_info(experts.retransmission)
			note(packet, flags & 0x20 ~= 0 and "[Timeout]" or "[Retransmission]")
		end
	end,
}

HEADERS.reth = {
	title = "Read and write header", size = 16,
	{ "address", 0, 8 }, { "rkey", 8, 4 }, { "length", 12, 4 },
}

HEADERS.atomic = {
	title = "Atomic header", size = 28,
	{ "address", 0, 8 }, { "rkey", 8, 4 }, { "operand", 12, 8 }, { "compare", 20, 8 },
	finish = function(packet, bytes, tree)
		local choices = REDUCTIONS[packet.buffer(0, 1):uint()] or {}
		local reduction = bytes(20, 4):uint() == 0 and choices[bytes(24, 4):uint()]
		if reduction then
			tree:add(fields.reduction, bytes(20, 8), reduction):set_generated()
			packet.name = "Fetch-" .. reduction
		end
	end,
}

HEADERS.immediate = { size = 4, { "immediate", 0, 4 } }
HEADERS.invalidate = { size = 4, { "invalidate", 0, 4 } }
HEADERS.original = { size = 8, { "original", 0, 8 } }

HEADERS.cancel = {
	title = "RNR-Cancel header", size = 8,
	{ "flows", 0, 1 }, { "tag", 1, 1 }, { "posted_csn", 2, 2 }, { "rate", 6, 2 },
	finish = function(packet, bytes)
		note(packet, "Tag=%d PostedCSN=%d", bytes(1, 1):uint(), bytes(2, 2):uint())
	end,
}

HEADERS.control = {
	title = "Control header", size = 8,
	{ "type", 0, 2 }, { "identifier", 2, 2 }, { "timestamp", 4, 4 },
	finish = function(packet, bytes)
		packet.type, packet.identifier = bytes(0, 2):uint(), bytes(2, 2):uint()
		note(packet, "Id=%d", packet.identifier)
		return dissect_kind(packet, CONTROL_TYPES[packet.type] or { packet.name })
	end,
}

HEADERS.echo = {
	title = "Echo header", size = 8,
	{ "tag", 0, 1 }, { "error", 1, 1 }, { "flows", 2, 2 }, { "ports", 6, 2 },
	finish = function(packet)
		if packet.identifier == GREETING_ID and packet.offset + HEADERS.greeting.size <= packet.limit
			and packet.buffer:raw(packet.offset, #GREETING_MAGIC) == GREETING_MAGIC then
			return dissect_header(packet, "greeting")
		end
	end,
}

HEADERS.greeting = {
	title = "Greeting", size = 24,
	{ "greeting.flags", 4, 2 }, { "greeting.reply", 4, 2 }, { "greeting.strict", 4, 2 },
	{ "greeting.send_last", 4, 2 }, { "greeting.has_receive_psn", 4, 2 },
	{ "greeting.has_send_psn", 4, 2 }, { "greeting.epoch", 8, 4 }, { "greeting.peer_epoch", 12, 4 },
	{ "greeting.receive_psn", 16, 4 }, { "greeting.send_psn", 20, 4 },
	finish = function(packet, bytes, tree)
		local is_reply = bytes(4, 2):uint() & 1 == 1
		packet.name = packet.type == 0 and "Greeting"
			or is_reply and "Greeting Reply" or "Greeting Returned"
		note(packet, "Epoch=%d PeerEpoch=%d", bytes(8, 4):uint(), bytes(12, 4):uint())
		while packet.offset + ADDRESS_SIZE <= packet.limit do
			tree:add(fields["greeting.address"], packet.buffer(packet.offset, ADDRESS_SIZE))
			packet.offset = packet.offset + ADDRESS_SIZE
		end
	end,
}

HEADERS.question = {
	title = "Question", size = 56,
	{ "question.nonce", 0, 16 }, { "question.spi", 16, 4 }, { "question.stream", 20, 4 },
	{ "question.source", 24, 16 }, { "question.destination", 40, 16 },
}
HEADERS.lookback = { size = 4, { "lookback", 0, 4 } }
HEADERS.floor = { size = 4, { "floor", 0, 4 } }

HEADERS.datagram = {
	title = "Datagram header", size = 12,
	{ "qkey", 0, 4 }, { "datagram.has_immediate", 4, 1 }, { "datagram.solicited", 4, 1 },
	{ "length", 6, 2 }, { "immediate", 8, 4 },
	finish = function(packet, bytes)
		packet.pad = math.max(packet.length - packet.offset - bytes(6, 2):uint(), 0)
	end,
}

HEADERS.unreliable = {
	title = "UC header", size = 20,
	{ "type", 0, 2 }, { "uc.flags", 2, 1 }, { "uc.write", 2, 1 }, { "uc.has_immediate", 2, 1 },
	{ "uc.has_invalidate", 2, 1 }, { "uc.solicited", 2, 1 }, { "pad", 3, 1 }, { "posn", 4, 4 },
	{ "uc.message", 8, 8 },
	finish = function(packet, bytes, tree)
		local flags = bytes(2, 1):uint()
		packet.name = flags & 0x01 ~= 0 and "UC Write" or "UC Send"
		packet.pad = bytes(3, 1):uint() & 0x0f
		if flags & 0x02 ~= 0 then
			tree:add(fields.immediate, bytes(16, 4))
		end
		if flags & 0x04 ~= 0 then
			tree:add(fields.invalidate, bytes(16, 4))
		end
		note(packet, "Message=%s POSN=%d", tostring(bytes(8, 8):uint64()), bytes(4, 4):uint())
	end,
}

-- Shows the next bit vector, which may be cut short (8.5.9), with the FSN of each bit that is set.
-- Adds those bits to `named`.
local function dissect_vector(packet, vector, member, cumulative, named)
	local size = math.min(VECTOR_SIZE, packet.limit - packet.offset)
	if size == 0 then
		return
	end
	local bytes = packet.buffer(packet.offset, size)
	local tree = packet.tree:add(vector, bytes)
	for bit = 0, 8 * VECTOR_SIZE - 1 do
		local index = bit // 32 * 4 + 3 - bit % 32 // 8
		if index < size and bytes(index, 1):uint() >> bit % 8 & 1 == 1 then
			tree:add(member, bytes(index, 1), (cumulative + 1 + bit) & 0xffff)
			named[bit] = true
		end
	end
	packet.offset = packet.offset + size
end

local function dissect_vectors(packet, cumulative, max_fsn, has_rnr)
	local named, missing = {}, 0
	dissect_vector(packet, fields.sack_vector, fields.selected, cumulative, named)
	if has_rnr then
		dissect_vector(packet, fields.rnr_vector, fields.refused, cumulative, named)
	end
	for bit = 0, math.min((max_fsn - cumulative) & 0xffff, 8 * VECTOR_SIZE) - 1 do
		if not named[bit] then
			packet.tree:add(fields.missing, (cumulative + 1 + bit) & 0xffff):set_generated()
			missing = missing + 1
		end
	end
	note(packet, "Max=%d Missing=%d", max_fsn, missing)
end

HEADERS.ack = {
	title = "Ack header", size = 20,
	{ "ce", 0, 1 }, { "tag", 1, 1 }, { "cumulative", 2, 2 }, { "max_fsn", 4, 2 }, { "status", 6, 1 },
	{ "cdmsn", 8, 2 }, { "ports", 10, 2 }, { "rate", 14, 2 }, { "timestamp", 16, 4 },
	finish = function(packet, bytes, tree)
		local status, cumulative = bytes(6, 1):uint(), bytes(2, 2):uint()
		local group, code = status & 0xe0, status & 0x1f
		packet.name = STATUSES[status] or "NAK: Reserved"
		note(packet, "FSN=%d", cumulative)
		if status > SACK then
			tree:add_proto_expert_info(experts.nak, packet.name)
		end
		if (group == HRNR or group == BRNR) and code < 16 then
			tree:add(fields.backoff, bytes(6, 1), code == 0 and 0 or 5 << code):set_generated()
		end
		if status == SACK or group == BRNR then
			dissect_vectors(packet, cumulative, bytes(4, 2):uint(), group == BRNR)
		end
	end,
}

local CRC_TABLE = {}
for byte = 0, 255 do
	local crc = byte
	for _ = 1, 8 do
		crc = crc >> 1 ~ (crc & 1) * 0xedb88320
	end
	CRC_TABLE[byte] = crc
end

local function crc32(text)
	local crc = 0xffffffff
	for index = 1, #text do
		crc = crc >> 8 ~ CRC_TABLE[(crc ~ text:byte(index)) & 0xff]
	end
	return crc ~ 0xffffffff
end

local function dissect_mcrc(packet)
	local stored = packet.buffer(packet.limit, MCRC_SIZE)
	local tree = packet.tree:add_le(fields.mcrc, stored)
	if not metaroce.prefs.check_mcrc then
		return
	end
	local expected = crc32(packet.buffer:raw(0, packet.limit))
	local correct = expected == stored:le_uint()
	tree:add(fields.mcrc_ok, stored, correct):set_generated()
	if not correct then
		tree:add_proto_expert_info(experts.mcrc, ("Wrong mCRC: should be 0x%08x"):format(expected))
		note(packet, "[Wrong mCRC]")
	end
end

local function dissect_payload(packet)
	local size = packet.length - packet.offset - packet.pad
	if size < 0 then
		packet.tree:add_proto_expert_info(experts.short)
		return
	elseif size > 0 then
		note(packet, "Len=%d", size)
	end
	local captured = math.min(size, packet.limit - packet.offset)
	if captured > 0 then
		packet.tree:add(fields.payload, packet.buffer(packet.offset, captured))
	end
	if packet.pad > 0 and packet.limit == packet.length then
		packet.tree:add(fields.padding, packet.buffer(packet.limit - packet.pad, packet.pad))
	end
end

-- `trailer` is the size of the mCRC, or 0 where the encapsulation has none.
local function dissect(buffer, info, root, trailer)
	-- A capture with a short snap length keeps the headers and loses the end.
	local whole = buffer:len() == buffer:reported_len()
	local packet = {
		buffer = buffer,
		tree = root:add(metaroce, buffer()),
		offset = 0,
		length = buffer:reported_len() - trailer,
		limit = math.min(buffer:len(), buffer:reported_len() - trailer),
		pad = 0,
		name = "Malformed",
		notes = {},
	}
	if dissect_header(packet, "base") then
		dissect_payload(packet)
	end
	if whole and trailer > 0 and packet.limit > 0 then
		dissect_mcrc(packet)
	end
	info.cols.protocol = "MetaRoCE"
	info.cols.info = packet.name .. " " .. table.concat(packet.notes, " ")
	packet.tree:append_text(", " .. packet.name)
	return buffer:len()
end

function metaroce.dissector(buffer, info, root)
	-- Without ports, it comes straight from Ethernet. metaroce_psp.lua says so itself.
	local bare = info.port_type == 0 or info.private.metaroce_has_no_mcrc
	return dissect(buffer, info, root, bare and 0 or MCRC_SIZE)
end

local ESUN_FIELDS = {}
for index, bits in ipairs({
	{ "revision", "Revision", 0xc0000000 },
	{ "label_valid", "Flow label is valid", 0x20000000 },
	{ "class", "Class", 0x1c000000 },
	{ "ecn", "ECN", 0x03000000 },
	{ "label", "Flow label", 0x00ffff00 },
	{ "ttl", "TTL", 0x000000f0 },
	{ "user", "User-defined", 0x0000000c },
}) do
	ESUN_FIELDS[index] = ProtoField.uint32("metaroce_esun." .. bits[1], bits[2], base.DEC, nil, bits[3])
end
esun.fields = ESUN_FIELDS

function esun.dissector(buffer, info, root)
	if buffer:len() <= 4 then
		return 0
	end
	local tree = root:add(esun, buffer(0, 4))
	for _, bits in ipairs(ESUN_FIELDS) do
		tree:add(bits, buffer(0, 4))
	end
	return 4 + dissect(buffer(4):tvb(), info, root, MCRC_SIZE)
end

DissectorTable.get("udp.port"):add(UDP_PORT, metaroce)
DissectorTable.get("ethertype"):add(ETHERTYPE_DIRECT, metaroce)
DissectorTable.get("ethertype"):add(ETHERTYPE_ESUN, esun)
