// SPDX-License-Identifier: GPL-2.0

#include <linux/configfs.h>
#include <linux/cred.h>
#include <linux/fs.h>
#include <linux/mnt_idmapping.h>
#include <linux/sched/task.h>

void rust_helper_configfs_subsystem_init(struct configfs_subsystem *subsys)
{
	mutex_init(&subsys->su_mutex);
}

void rust_helper_config_group_lock(struct config_group *group)
{
	inode_lock_nested(d_inode(group->cg_item.ci_dentry), I_MUTEX_PARENT);
}

void rust_helper_config_group_unlock(struct config_group *group)
{
	inode_unlock(d_inode(group->cg_item.ci_dentry));
}

struct config_item *rust_helper_config_group_first_item(struct config_group *group)
{
	return list_first_entry_or_null(&group->cg_children, struct config_item, ci_entry);
}

int rust_helper_config_item_rmdir(struct config_item *item)
{
	struct dentry *dentry = dget(item->ci_dentry);
	int err;

	scoped_with_kernel_creds()
		err = vfs_rmdir(&nop_mnt_idmap, d_inode(dentry->d_parent), dentry, NULL);
	dput(dentry);
	return err;
}
