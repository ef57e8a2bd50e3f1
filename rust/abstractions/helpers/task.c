// SPDX-License-Identifier: GPL-2.0

#include <linux/capability.h>
#include <linux/nsproxy.h>
#include <linux/sched.h>
#include <linux/user_namespace.h>
#include <net/net_namespace.h>

struct nsproxy *rust_helper_current_nsproxy(void)
{
	return current->nsproxy;
}

u64 rust_helper_nsproxy_net_cookie(const struct nsproxy *proxy)
{
	return proxy->net_ns->net_cookie;
}

u64 rust_helper_init_net_cookie(void)
{
	return init_net.net_cookie;
}

bool rust_helper_current_is_net_admin(void)
{
	return ns_capable_noaudit(&init_user_ns, CAP_NET_ADMIN);
}
