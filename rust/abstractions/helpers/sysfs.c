// SPDX-License-Identifier: GPL-2.0

#include <linux/module.h>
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

int rust_helper_module_create_file(struct module *module, struct module_attribute *attribute)
{
	sysfs_attr_init(&attribute->attr);
	return sysfs_create_file(&module->mkobj.kobj, &attribute->attr);
}

void rust_helper_module_remove_file(struct module *module, struct module_attribute *attribute)
{
	sysfs_remove_file(&module->mkobj.kobj, &attribute->attr);
}
