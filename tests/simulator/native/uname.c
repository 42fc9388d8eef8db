/* Report the simulated kernel release. */
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

int uname(struct utsname *name) {
    int result = syscall(SYS_uname, name);
    if (result == 0) {
        strcpy(name->release, RELEASE);
    }
    return result;
}
