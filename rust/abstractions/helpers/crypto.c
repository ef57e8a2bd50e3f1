// SPDX-License-Identifier: GPL-2.0

#include <crypto/aead.h>
#include <crypto/aes-cbc-macs.h>
#include <linux/mm.h>
#include <linux/scatterlist.h>
#include <linux/string.h>

void rust_helper_memzero_explicit(void *bytes, size_t len)
{
	memzero_explicit(bytes, len);
}

bool rust_helper_virt_addr_is_valid(const void *address)
{
	return virt_addr_valid(address);
}

void rust_helper_aes_cmac(const struct aes_cmac_key *key, const u8 *data, size_t len, u8 *mac)
{
	aes_cmac(key, data, len, mac);
}

void rust_helper_crypto_free_aead(struct crypto_aead *tfm)
{
	crypto_free_aead(tfm);
}

struct aead_request *rust_helper_aead_request_alloc_atomic(struct crypto_aead *tfm)
{
	return aead_request_alloc(tfm, GFP_ATOMIC | __GFP_NOWARN);
}

void rust_helper_aead_request_prepare(struct aead_request *req, struct scatterlist *src,
				      struct scatterlist *dst, unsigned int assoclen,
				      unsigned int cryptlen, u8 *iv)
{
	aead_request_set_callback(req, 0, NULL, NULL);
	aead_request_set_ad(req, assoclen);
	aead_request_set_crypt(req, src, dst, cryptlen, iv);
}

void rust_helper_aead_request_free(struct aead_request *req)
{
	aead_request_free(req);
}
