// SPDX-License-Identifier: GPL-2.0

#include <linux/cred.h>
#include <linux/mm.h>
#include <linux/mmu_notifier.h>
#include <linux/sched/signal.h>

unsigned long rust_helper_user_address_limit(void)
{
	return TASK_SIZE_MAX;
}

void *rust_helper_lowmem_page_address(const struct page *page)
{
	return lowmem_page_address(page);
}

void rust_helper_put_page(struct page *page)
{
	put_page(page);
}

void rust_helper_mmu_interval_set_seq(struct mmu_interval_notifier *notifier, unsigned long seq)
{
	mmu_interval_set_seq(notifier, seq);
}

bool rust_helper_current_is_killed(void)
{
	return fatal_signal_pending(current);
}

const struct cred *rust_helper_current_cred(void)
{
	return current_cred();
}

const struct cred *rust_helper_override_creds(const struct cred *cred)
{
	return override_creds(cred);
}

void rust_helper_revert_creds(const struct cred *cred)
{
	revert_creds(cred);
}
