// SPDX-License-Identifier: GPL-2.0

#include <linux/device.h>
#include <linux/sysfs.h>

struct attribute *rust_helper_device_string_attr_init(struct dev_ext_attribute *file,
						      const char *name, const char *text)
{
	sysfs_attr_init(&file->attr.attr);
	file->attr.attr.name = name;
	file->attr.attr.mode = 0444;
	file->attr.show = device_show_string;
	file->var = (char *)text;
	return &file->attr.attr;
}

void rust_helper_attribute_group_init(struct attribute_group *group, struct attribute **attrs)
{
	group->attrs = attrs;
}
