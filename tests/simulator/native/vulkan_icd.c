/* A Vulkan driver that computes on lavapipe and answers to a simulated card's identity. */
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    uint32_t api, driver_version, vendor, device, type;
    char name[256];
} Properties;

typedef struct Link {
    uint32_t type;
    struct Link *next;
} Link;

typedef struct {
    Link link;
    Properties properties;
} Properties2;

typedef struct {
    Link link;
    uint32_t id;
    char name[256];
} DriverProperties;

enum {
    VULKAN_1_2_FEATURES = 51,
    VULKAN_1_2_PROPERTIES = 52,
    FLOAT16_FEATURES = 1000082000,
    DRIVER_PROPERTIES = 1000196000
};

static void (*real_properties)(void *, Properties *);
static void (*real_properties2)(void *, Properties2 *);
static void (*real_features2)(void *, Link *);

static void *lavapipe(const char *symbol) {
    void *library = dlopen("libvulkan_lvp.so", RTLD_NOW | RTLD_NODELETE);
    return library ? dlsym(library, symbol) : 0;
}

static void disguise(Properties *p) {
    p->vendor = VENDOR;
    p->device = DEVICE;
    p->type = TYPE;
    strcpy(p->name, NAME);
}

static void properties(void *device, Properties *p) {
    real_properties(device, p);
    disguise(p);
}

static void properties2(void *device, Properties2 *p) {
    real_properties2(device, p);
    disguise(&p->properties);
    for (Link *link = p->link.next; link; link = link->next) {
        if (link->type == VULKAN_1_2_PROPERTIES || link->type == DRIVER_PROPERTIES) {
            ((DriverProperties *)link)->id = DRIVER_ID;
            strcpy(((DriverProperties *)link)->name, DRIVER_NAME);
        }
    }
}

static void without_float16(void *device, Link *features) {
    real_features2(device, features);
    for (Link *link = features->next; link; link = link->next) {
        uint32_t *flags = (uint32_t *)(link + 1);
        if (link->type == VULKAN_1_2_FEATURES) {
            flags[7] = 0;
        }
        if (link->type == FLOAT16_FEATURES) {
            flags[0] = 0;
        }
    }
}

static void *intercept(const char *entry, void *instance, const char *name) {
    void *(*lookup)(void *, const char *) = lavapipe(entry);
    void *real = lookup ? lookup(instance, name) : 0;
    if (real && !strcmp(name, "vkGetPhysicalDeviceProperties")) {
        real_properties = real;
        return properties;
    }
    if (real && !strncmp(name, "vkGetPhysicalDeviceProperties2", 30)) {
        real_properties2 = real;
        return properties2;
    }
    if (real && !FLOAT16 && !strncmp(name, "vkGetPhysicalDeviceFeatures2", 28)) {
        real_features2 = real;
        return without_float16;
    }
    return real;
}

void *vk_icdGetInstanceProcAddr(void *instance, const char *name) {
    return intercept("vk_icdGetInstanceProcAddr", instance, name);
}

void *vk_icdGetPhysicalDeviceProcAddr(void *instance, const char *name) {
    return intercept("vk_icdGetPhysicalDeviceProcAddr", instance, name);
}

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    int (*negotiate)(uint32_t *) = lavapipe("vk_icdNegotiateLoaderICDInterfaceVersion");
    return negotiate ? negotiate(version) : -9;
}
