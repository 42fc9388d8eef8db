/* Enough of Level Zero to show that a loader and one driver are present. */
int zeInit(unsigned flags) {
    return 0;
}

int zeDriverGet(unsigned *count, void **drivers) {
    if (drivers && *count) {
        drivers[0] = drivers;
    }
    *count = 1;
    return 0;
}
