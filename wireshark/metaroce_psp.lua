-- SPDX-License-Identifier: GPL-2.0
--
-- A dissector for PSP as metaroce uses it. Given key files, it decrypts with luaossl, and hands the
-- packet to the dissector in metaroce.lua.
--
-- luacheck: read globals ByteArray Dissector DissectorTable Pref ProtoExpert ProtoField Proto
-- luacheck: read globals base expert report_failure

local psp = Proto("metaroce_psp", "PSP for MetaRoCE")

local UDP_PORT, NEXT_HEADER, HEADER_SIZE, ICV_SIZE = 1000, 253, 16, 16
local KEY_BITS = { [0] = 128, 256 }
local ZEROS = ("\0"):rep(16)

psp.prefs.key_files = Pref.string("Key files", "", "From `metaroce key generate`, with commas between")

-- Each field's name, offset, size, kind and label, and then its base, names and mask.
local LAYOUT = {
	{ "next_header", 0, 1, "uint8", "Next header", base.DEC, { [NEXT_HEADER] = "MetaRoCE" } },
	{ "extension_length", 1, 1, "uint8", "Header extension length" },
	{ "crypt_offset", 2, 1, "uint8", "Crypt offset", base.DEC, nil, 0x3f },
	{ "version", 3, 1, "uint8", "Version", base.DEC, { [0] = "AES-GCM-128", "AES-GCM-256" }, 0x3c },
	{ "spi", 4, 4, "uint32", "SPI", base.HEX },
	{ "key", 4, 4, "uint32", "Master key", base.DEC, nil, 0x80000000 },
	{ "iv", 8, 8, "uint64", "IV", base.HEX },
	{ "stream", 8, 4, "uint32", "Stream", base.HEX },
	{ "sequence", 12, 4, "uint32", "Sequence number" },
}

local fields = {
	icv = ProtoField.bytes("metaroce_psp.icv", "ICV"),
	icv_ok = ProtoField.bool("metaroce_psp.icv_ok", "A key authenticates it"),
}
for _, it in ipairs(LAYOUT) do
	fields[it[1]] = ProtoField[it[4]]("metaroce_psp." .. it[1], it[5], it[6], it[7], it[8])
end
psp.fields = fields

local unauthentic = ProtoExpert.new("metaroce_psp.expert.icv", "No key authenticates this packet",
	expert.group.DECRYPTION, expert.severity.WARN)
psp.experts = { unauthentic }

local ciphers
-- The master keys of all files, by the top bit of the SPI.
local masters = { [0] = {}, {} }

local function read_keys(path)
	local file <close> = assert(io.open(path, "rb"))
	local count = 0
	for line in file:lines() do
		local number, digits = line:match("^%s*key([01])%s*=%s*[\"']?(%x+)")
		if digits and #digits == 64 then
			table.insert(masters[tonumber(number)], ByteArray.new(digits):raw())
			count = count + 1
		end
	end
	assert(count > 0, path .. " has no key")
end

function psp.init()
	masters = { [0] = {}, {} }
	local done, problem = pcall(function()
		for path in psp.prefs.key_files:gmatch("[^,]+") do
			ciphers = require("openssl.cipher")
			read_keys(path:match("^%s*(.-)%s*$"))
		end
	end)
	if not done then
		report_failure("Cannot decrypt PSP, which takes a key file and luaossl: " .. problem)
	end
end

local function encrypt(mode, key, iv, text)
	local cipher = ciphers.new(("aes-%d-%s"):format(8 * #key, mode)):encrypt(key, iv, false)
	return cipher:final(text), cipher
end

local function block(key, bytes)
	return (encrypt("cbc", key, ZEROS, bytes))
end

-- AES-CMAC of one whole block is AES of that block plus twice the encryption of zero.
local function derive(master, version, spi)
	local high, low = (">i8i8"):unpack(block(master, ZEROS))
	high, low = high << 1 | low >> 63, low << 1 ~ (high >> 63) * 0x87
	local key, bits = "", KEY_BITS[version]
	for counter = 1, bits // 128 do
		local first, second = (">i8i8"):unpack((">I4c4I4I4"):pack(counter, "Pv" .. version, spi, bits))
		key = key .. block(master, (">i8i8"):pack(first ~ high, second ~ low))
	end
	return key
end

-- The product of the two halves `high` and `low` with the block `factor`, in GCM's field.
local function multiply(high, low, factor)
	local sum_high, sum_low = 0, 0
	for bit = 0, 127 do
		if factor:byte(bit // 8 + 1) >> 7 - bit % 8 & 1 == 1 then
			sum_high, sum_low = sum_high ~ high, sum_low ~ low
		end
		high, low = high >> 1 ~ (low & 1) * (0xe1 << 56), low >> 1 | high << 63
	end
	return sum_high, sum_low
end

-- luaossl's GCM takes no associated data. So this has it authenticate that as ciphertext, and corrects
-- the tag for the last block, which holds the two lengths.
local function compute_icv(key, nonce, associated, ciphertext)
	local all = associated .. ZEROS:sub(1, -#associated % 16) .. ciphertext
	local _, cipher = encrypt("gcm", key, nonce, (encrypt("gcm", key, nonce, all)))
	local high, low = (">i8i8"):unpack(cipher:getTag(ICV_SIZE))
	local by_high, by_low = multiply(8 * #associated, 8 * #all ~ 8 * #ciphertext, block(key, ZEROS))
	return (">i8i8"):pack(high ~ by_high, low ~ by_low)
end

-- The payload of `packet`, if one of `keys` authenticates it.
local function decrypt(packet, keys)
	local offset, flags, spi = (">BBI4"):unpack(packet, 3)
	local version, clear = flags >> 2 & 0xf, HEADER_SIZE + 4 * (offset & 0x3f)
	local nonce, ciphertext = packet:sub(5, HEADER_SIZE), packet:sub(clear + 1, -ICV_SIZE - 1)
	for _, master in ipairs(KEY_BITS[version] and clear + ICV_SIZE <= #packet and keys or {}) do
		local key = derive(master, version, spi)
		if compute_icv(key, nonce, packet:sub(1, clear), ciphertext) == packet:sub(-ICV_SIZE) then
			return packet:sub(HEADER_SIZE + 1, clear) .. encrypt("gcm", key, nonce, ciphertext)
		end
	end
end

function psp.dissector(buffer, info, root)
	if buffer:len() < HEADER_SIZE or buffer(0, 1):uint() ~= NEXT_HEADER then
		return 0
	end
	local tree, spi = root:add(psp, buffer()), buffer(4, 4):uint()
	for _, it in ipairs(LAYOUT) do
		tree:add(fields[it[1]], buffer(it[2], it[3]))
	end
	info.cols.protocol = "PSP"
	info.cols.info = ("SPI=0x%08x Stream=0x%08x Seq=%d"):format(spi, buffer(8, 4):uint(), buffer(12, 4):uint())
	if buffer:len() ~= buffer:reported_len() or buffer:len() < HEADER_SIZE + ICV_SIZE then
		return buffer:len()
	end
	local icv = buffer(buffer:len() - ICV_SIZE)
	local icv_tree = tree:add(fields.icv, icv)
	if #masters[0] + #masters[1] > 0 then
		local payload = decrypt(buffer:raw(), masters[spi >> 31])
		icv_tree:add(fields.icv_ok, icv, payload ~= nil):set_generated()
		if not payload then
			icv_tree:add_proto_expert_info(unauthentic)
		elseif #payload > 0 and Dissector.get("metaroce") then
			info.private.metaroce_has_no_mcrc = "true"
			Dissector.get("metaroce"):call(ByteArray.new(payload, true):tvb("Decrypted"), info, root)
		end
	end
	return buffer:len()
end

DissectorTable.get("udp.port"):add(UDP_PORT, psp)
