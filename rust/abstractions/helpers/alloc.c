// SPDX-License-Identifier: GPL-2.0

#include <linux/memcontrol.h>
#include <linux/percpu.h>
#include <linux/sched/mm.h>

struct mem_cgroup *rust_helper_get_current_mem_cgroup(void)
{
	return get_mem_cgroup_from_mm(current->mm);
}

void rust_helper_mem_cgroup_put(struct mem_cgroup *memcg)
{
	mem_cgroup_put(memcg);
}

struct mem_cgroup *rust_helper_set_active_memcg(struct mem_cgroup *memcg)
{
	return set_active_memcg(memcg);
}

u64 __percpu *rust_helper_alloc_percpu_u64s(size_t count)
{
	return __alloc_percpu(array_size(count, sizeof(u64)), __alignof__(u64));
}

void rust_helper_this_cpu_add_u64(u64 __percpu *value, u64 amount)
{
	this_cpu_add(*value, amount);
}

u64 rust_helper_per_cpu_read_u64(u64 __percpu *value, unsigned int cpu)
{
	return cpu_possible(cpu) ? READ_ONCE(*per_cpu_ptr(value, cpu)) : 0;
}
