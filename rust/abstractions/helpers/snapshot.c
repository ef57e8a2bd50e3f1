// SPDX-License-Identifier: GPL-2.0

#include <linux/random.h>
#include <linux/suspend.h>

int rust_helper_vmfork_notifier_register(struct notifier_block *block)
{
	return register_random_vmfork_notifier(block);
}

int rust_helper_vmfork_notifier_unregister(struct notifier_block *block)
{
	return unregister_random_vmfork_notifier(block);
}

int rust_helper_pm_notifier_register(struct notifier_block *block)
{
	return register_pm_notifier(block);
}

int rust_helper_pm_notifier_unregister(struct notifier_block *block)
{
	return unregister_pm_notifier(block);
}
